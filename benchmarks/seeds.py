"""Runs the five suites and their planted bugs with one seed after another, and compares verdicts.

Exits with 1 if any test fails, or if its verdicts in some run are not those of the first.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.timing import ROOT
from tests.loan.bugs import BUGS as LOAN_BUGS
from tests.platforms.bugs import RECOVERY

Results = dict[str, list[str]]
"""For each test: its outcome, then each check's status and each finding code."""

_FILES = [f"tests/platforms/test_{name}.py" for name in ("planted_bugs", "billing", "shipping")]
_FILES += ["tests/loan/test_suites.py"]
_OTHER_SUITES = ["TestRecovery", "chaos", *RECOVERY]
_VERDICT_LINE = re.compile(r"^(held|violated|inconclusive) +(\S+)", re.MULTILINE)
_FINDING_LINE = re.compile(r"^([a-z]+/[a-z-]+)  ", re.MULTILINE)


def _python(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def _test_results(seed: int) -> Results:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "verdicts.json")
        done = _python(
            *("-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal", *_FILES),
            *("-k", " and ".join(f"not {name}" for name in _OTHER_SUITES)),
            *("-p", "benchmarks.verdict_log", f"--verdict-log={log}", f"--tenantkit-seed={seed}"),
        )
        results: Results = json.loads(log.read_text(encoding="utf-8")) if log.exists() else {}
    if done.returncode:
        print(done.stdout, done.stderr, file=sys.stderr)
        # A file that cannot be collected fails no test.
        results["pytest"] = ["failed", f"exit code {done.returncode}"]
    return results


def _demo_result(bug: str, seed: int) -> list[str]:
    done = _python("-m", "tenantkit", "demo", "--bug", bug, "--seed", str(seed))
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
    """Print one line a seed, and one for each result that is wrong or has changed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="default: twenty at random")
    seeds = parser.parse_args().seeds or random.sample(range(100_000), 20)
    first: Results = {}
    alike = 0
    for seed in seeds:
        began = time.perf_counter()
        results = _test_results(seed) | _demo_results(seed)
        first = first or results
        odd = [
            f"  {test}: {results.get(test)}; in the first run {first.get(test)}"
            for test in sorted(first | results)
            if results.get(test) != first.get(test) or results[test][0] == "failed"
        ]
        alike += not odd
        seconds = time.perf_counter() - began
        print(
            f"seed {seed:<5}  {len(results)} tests, {len(odd)} failed or changed, {seconds:.0f} s"
        )
        print(*odd, sep="\n", end="\n" if odd else "", flush=True)
    print(f"{alike} of {len(seeds)} runs passed with the same verdicts")
    return 0 if alike == len(seeds) else 1


if __name__ == "__main__":
    sys.exit(main())
