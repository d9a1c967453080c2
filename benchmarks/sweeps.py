"""The suites on the loan platform and the assistant, against the last release."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import ROOT, Row, pytest_seconds

_BASELINE = "3ba7ada"
_PLATFORMS = {
    "the loan platform": "tests.loan.adapter:LoanPlatform",
    "the assistant": "tests.platforms.assistant.full_adapter:Platform",
}
_ALL_SUITES = [
    "tests/loan/test_suites.py",
    "tests/loan/test_explorer.py::TestBranches",
    "--tenantkit-seed=1",
]


def _recovery(adapter: str, folder: Path) -> list[float]:
    # `python -m` puts the folder first on the path, so its tenantkit is the one imported.
    command = [sys.executable, "-m", "benchmarks.recovery_cost", adapter]
    return [float(figure) for figure in subprocess.check_output(command, cwd=folder).split()[-2:]]


def measure() -> Iterator[Row]:
    """Each side runs its own copy of the platforms."""
    with tempfile.TemporaryDirectory() as folder:
        old = Path(folder)
        archive = subprocess.check_output(["git", "archive", _BASELINE], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        shutil.copy(ROOT / "benchmarks/recovery_cost.py", old / "benchmarks")
        for name, adapter in _PLATFORMS.items():
            seconds, faults = zip(_recovery(adapter, ROOT), _recovery(adapter, old), strict=True)
            yield f"RecoverySuite on {name}, CPU, against {_BASELINE}", *seconds, "s"
            yield "  the faults that fired", *faults, ""
        ours = pytest_seconds([*_ALL_SUITES, "-n", "2", "--dist", "worksteal"])
        baseline = pytest_seconds(_ALL_SUITES, old)
        yield (
            f"all the loan's suites with -n 2, against one process at {_BASELINE}",
            ours,
            baseline,
            "s",
        )
