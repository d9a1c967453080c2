"""Runs suites and planted bugs with one seed after another, and compares verdicts.

Exits with 1 if any test fails, or if its verdicts in some run are not those of the first.
"""

from __future__ import annotations

import argparse
import os
import random
import re
import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.repeating import Results, compare, pytest_results, run_python
from tests.loan.bugs import BUGS as LOAN_BUGS
from tests.platforms.bugs import RECOVERY

_FILES = [f"tests/platforms/test_{name}.py" for name in ("planted_bugs", "billing", "shipping")]
_FILES += ["tests/loan/test_suites.py"]
_OTHER_SUITES = ["TestRecovery", "chaos", *RECOVERY]
_VERDICT_LINE = re.compile(r"^(held|violated|inconclusive) +(\S+)", re.MULTILINE)
_FINDING_LINE = re.compile(r"^([a-z]+/[a-z-]+)  ", re.MULTILINE)


def _test_results(seed: int) -> Results:
    chosen = " and ".join(f"not {name}" for name in _OTHER_SUITES)
    return pytest_results(seed, "-n", "auto", *_FILES, "-k", chosen)


def _demo_result(bug: str, seed: int) -> list[str]:
    done = run_python("-m", "tenantkit", "demo", "--bug", bug, "--seed", str(seed))
    statuses = {f"{check} {status}" for status, check in _VERDICT_LINE.findall(done.stdout)}
    codes = set(_FINDING_LINE.findall(done.stdout))
    is_caught = done.returncode == 1 and LOAN_BUGS[bug].code in codes
    if not is_caught:
        print(done.stdout, done.stderr, file=sys.stderr)
    return ["passed" if is_caught else "failed", *sorted(statuses | codes)]


def _demo_results(seed: int) -> Results:
    others = ("RecoverySuite", "ExplorerSuite")
    bugs = [name for name, bug in LOAN_BUGS.items() if bug.suite not in others]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda bug: _demo_result(bug, seed), bugs)
    return {f"demo --bug {bug}": result for bug, result in zip(bugs, results, strict=True)}


def main() -> int:
    """Compare the runs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="default: twenty at random")
    seeds = parser.parse_args().seeds or random.sample(range(100_000), 20)
    return compare(seeds, lambda seed: _test_results(seed) | _demo_results(seed))


if __name__ == "__main__":
    sys.exit(main())
