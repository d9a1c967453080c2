"""`upgrade-check` on a warm cache, against the tests that it recorded."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import ROOT, Row, pytest_seconds

_FILES = ("__init__.py", "harness_workload.py", "tests_with_sdk.py")
_TESTS = "benchmarks/tests_with_sdk.py"
_GIT = ("git", "-c", "user.name=bench", "-c", "user.email=bench@example.com")


def measure() -> list[Row]:
    """The change is a safe one to a line that every history runs."""
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        (project / "benchmarks").mkdir(parents=True)
        for name in _FILES:
            shutil.copy(ROOT / "benchmarks" / name, project / "benchmarks")
        (project / "pytest.ini").write_text("[pytest]\nasyncio_mode = auto\n")
        for step in (["init"], ["add", "."], ["commit", "-m", "base"]):
            subprocess.run([*_GIT, *step], cwd=project, check=True, capture_output=True)
        flow = project / "benchmarks/harness_workload.py"
        flow.write_text(flow.read_text().replace("in range(5)", "in range(2 + 3)"))

        def check_seconds() -> float:
            command = [
                sys.executable,
                "-m",
                "tenantkit",
                "upgrade-check",
                "--base=HEAD",
                "--",
                _TESTS,
            ]
            variables = os.environ | {"TENANTKIT_CACHE": str(Path(folder, "cache"))}
            began = time.perf_counter()
            subprocess.run(command, cwd=project, env=variables, check=True, capture_output=True)
            return time.perf_counter() - began

        check_seconds()
        pairs = [(check_seconds(), pytest_seconds([_TESTS], project)) for _ in range(3)]
    ours, tests = map(statistics.median, zip(*pairs, strict=True))
    return [("upgrade-check on a warm cache, against its 50 tests", ours, tests, "s")]
