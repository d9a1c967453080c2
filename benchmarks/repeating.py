"""Running the same tests several times, and comparing their verdicts."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.timing import ROOT

Results = dict[str, list[str]]
"""For each test: its outcome, then each check's status and each finding code."""


def run_python(*arguments: str) -> subprocess.CompletedProcess[str]:
    """Run this interpreter in the checkout."""
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def pytest_results(seed: int, *arguments: str) -> Results:
    """The results of one pytest run."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "verdicts.json")
        done = run_python(
            *("-m", "pytest", "-q", "--dist", "worksteal", *arguments),
            *("-p", "benchmarks.verdict_log", f"--verdict-log={log}", f"--tenantkit-seed={seed}"),
        )
        results: Results = json.loads(log.read_text(encoding="utf-8")) if log.exists() else {}
    if done.returncode:
        print(done.stdout, done.stderr, file=sys.stderr)
        # A file that cannot be collected fails no test.
        results["pytest"] = ["failed", f"exit code {done.returncode}"]
    return results


def compare(seeds: Sequence[int], results_with: Callable[[int], Results]) -> int:
    """Print one line a seed, and one for each result that is wrong or has changed.

    Gives the exit status: 1 if any test failed, or had other verdicts than in the first run.
    """
    first: Results = {}
    alike = 0
    for seed in seeds:
        began = time.perf_counter()
        results = results_with(seed)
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
