"""Runs the harness's tests and one platform's suites on an overloaded machine, again and again.

Exits with 1 if any test fails, or if its verdicts in some run are not those of the first.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
import sys

from benchmarks.repeating import compare, pytest_results

_CORES = 2
_BUSY_PROCESSES = 8
# It ends by itself once this process is gone, however that comes about.
_SPIN = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**5))"
# Not by the `slow` mark, which also covers the tests that wait on real time: load matters to those.
_TESTS = (
    "tests/runtime",
    "tests/platforms/test_shipping.py",
    "tests/suites/test_outside_faults.py",
)
_NOT_THE_LONGEST = "not TestRecovery"


def main() -> int:
    """Compare the runs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="?", type=int, default=10)
    parser.add_argument("-k", default=_NOT_THE_LONGEST, help="which tests, as pytest takes it")
    given = parser.parse_args()
    options = ("-n", "8", *_TESTS, "-k", given.k)
    if hasattr(os, "sched_setaffinity"):  # Linux only. Children inherit it.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:_CORES])
    with contextlib.ExitStack() as stack:
        for _ in range(_BUSY_PROCESSES):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", _SPIN]))
            stack.callback(busy.kill)
        return compare(range(1, given.runs + 1), lambda seed: pytest_results(seed, *options))


if __name__ == "__main__":
    sys.exit(main())
