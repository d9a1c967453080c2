"""Grouped sweeps against single ones, on the planted bugs and the correct designs.

Exits with 1 if any rule finds other codes, or finds them at other steps.
"""

from __future__ import annotations

import argparse
import importlib
import logging
import multiprocessing
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

import tenantkit
import tenantkit.suites.recovery.suite  # Once, before the forks.
from benchmarks.timing import ROOT
from tests.loan.bugs import BUGS as LOAN_BUGS
from tests.platforms import correct_designs
from tests.platforms.assistant_bugs import ASSISTANT_BUGS
from tests.platforms.bugs import BUGS, NEEDS_TWO_FAULTS
from tests.platforms.planting import variant
from tests.suites.twins import twins

_BUGS = BUGS | ASSISTANT_BUGS
_OF_THE_ASSISTANT = ("OVERSHOOTS", "ONE_CONVERSATION_A_TENANT")
_DESIGNS = {
    **{name: (name, {}) for name in ("billing", "shipping", "payroll")},
    **{
        name: ("assistant" if name in _OF_THE_ASSISTANT else "shipping", edits)
        for name, edits in vars(correct_designs).items()
        if name.isupper()
    },
    "needs-two-faults": ("shipping", NEEDS_TWO_FAULTS),
}
_RECOVERY = ("failure_before", "lost_ack", "crash_before", "crash_after", "task", "good", "cancel")


def _pairs() -> Iterator[tuple[str, str]]:
    """Each bug under the rule that catches it, and each design under recovery's grouped rules."""
    yield from ((name, bug.rule) for name, bug in _BUGS.items())
    yield from ((name, f"{bug.suite}.{bug.rule}") for name, bug in LOAN_BUGS.items())
    yield from ((name, f"RecoverySuite.{rule}") for name in _DESIGNS for rule in _RECOVERY)
    chaos = "ChaosSuite.test_combinations_of_faults"
    yield from ((name, chaos) for name in ("needs-two-faults", "key-holds-the-attempt", "shipping"))


def _adapter(name: str, folder: Path) -> Any:
    if name in _BUGS or name in _DESIGNS:
        platform, edits = _DESIGNS.get(name) or (_BUGS[name].platform, _BUGS[name].edits)
        return variant(platform, edits, folder, pytest.MonkeyPatch())
    for package in ("workflows", "activities"):
        shutil.copytree(ROOT / package, folder / package, ignore=lambda *_: ["__pycache__"])
    LOAN_BUGS[name].plant(folder)
    sys.path.insert(0, str(folder))
    return importlib.import_module("tests.loan.adapter").LoanPlatform()


def _compare(pair: tuple[str, str]) -> bool:
    logging.disable()
    name, (suite, _, rule) = pair[0], pair[1].partition(".")
    with tempfile.TemporaryDirectory() as folder:
        both = twins(getattr(tenantkit, suite), _adapter(name, Path(folder)), rule)
    grouped, single = ({finding[:3] for finding in one.findings} for one in both)
    scenarios = " against ".join(str(one.scenarios) for one in both)
    print(
        "same  " if grouped == single else "DIFFER", *pair, f"({scenarios} scenarios)", flush=True
    )
    for side, findings in (("grouped", grouped - single), ("single", single - grouped)):
        for finding in findings:
            print(f"  only {side}:", *finding, flush=True)
    return grouped == single


def main() -> int:
    """Each pair has a process of its own, since the loan's bugs all have the same modules."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the names and rules that hold one of these")
    words = parser.parse_args().words or [""]
    pairs = [pair for pair in _pairs() if any(word in " ".join(pair) for word in words)]
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:
        results = pool.map(_compare, pairs, chunksize=1)
    print(f"{sum(results)} of {len(results)} give the same codes at the same steps")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
