"""The loan platform's recovery sweeps and explorer in two jobs, against the first release."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path

from benchmarks.timing import ROOT, Row, pytest_seconds

_BASELINE = "2d527ce"
_TESTS = [
    "tests/loan/test_suites.py::TestRecovery",
    "tests/loan/test_explorer.py::TestBranches",
    "--tenantkit-seed=1",
]


def measure() -> list[Row]:
    """One row."""
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.check_output(["git", "archive", _BASELINE], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        # `python -m` puts that folder first on the path, so its tenantkit is the one imported.
        baseline = pytest_seconds(_TESTS, Path(old))
    ours = pytest_seconds([*_TESTS, "--tenantkit-jobs=2"])
    return [(f"recovery and explorer in 2 jobs, against {_BASELINE}", ours, baseline, "s")]
