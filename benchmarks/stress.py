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
_NOT_THE_LONGEST = "not TestRecovery and not five_thousand and not after_many_timers[720]"
_TESTS = ("tests/runtime", "tests/platforms/test_shipping.py", "-k", _NOT_THE_LONGEST)


def main() -> int:
    """Compare the runs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="?", type=int, default=10)
    runs = parser.parse_args().runs
    if hasattr(os, "sched_setaffinity"):  # Linux only. Children inherit it.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:_CORES])
    with contextlib.ExitStack() as stack:
        for _ in range(_BUSY_PROCESSES):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", _SPIN]))
            stack.callback(busy.kill)
        return compare(range(1, runs + 1), lambda seed: pytest_results(seed, "-n", "8", *_TESTS))


if __name__ == "__main__":
    sys.exit(main())
