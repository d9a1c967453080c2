"""Running a project's tests in a process of their own, for a command that needs their runs."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tenantkit.model.errors import UsageError
from tenantkit.model.store import load_trace
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding
from tenantkit.model.warnings import EXPOSED, keep_warnings

WATCHED, OTHER = "watched", "other"
"""The folders for the traces that a policy file would judge, and for those of harnesses."""
_LINES_QUOTED = 30


@dataclass(frozen=True)
class Tests:
    """A project's tests, and how to run them."""

    folder: Path
    arguments: Sequence[str] = ()
    command: Sequence[str] = (sys.executable, "-m", "pytest")
    environment: Mapping[str, str] | None = None

    def run(self, plugin: str, *options: str) -> tuple[int, str]:
        """Run pytest with a tenantkit plugin. Return its exit status and last output lines."""
        ours = [
            "-p",
            f"tenantkit.upgrade.{plugin}_plugin",
            "-p",
            "no:cacheprovider",
            "-q",
            "--tb=short",
        ]
        try:
            done = subprocess.run(
                [*self.command, *ours, *options, *self.arguments],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise UsageError(f"cannot run {self.command[0]}: {error.strerror}") from None
        exposed = re.findall(rf"^{EXPOSED}  (.*)", done.stdout, re.MULTILINE)
        keep_warnings(Finding(EXPOSED, message, severity="warning") for message in exposed)
        return done.returncode, "\n".join(done.stdout.splitlines()[-_LINES_QUOTED:])

    def capture(self, into: Path, *options: str) -> tuple[int, str]:
        """Run them watched, and save each passing test's histories in a folder of its own."""
        return self.run(
            "capture", "--tenantkit-report-only", f"--tenantkit-capture={into}", *options
        )

    def traces(self) -> tuple[list[Trace], list[Trace]]:
        """Run them watched. Return the passing ones' traces: watch mode's, and harnesses'."""
        with tempfile.TemporaryDirectory(prefix="tenantkit-") as saved:
            options = "--tenantkit-report-only", f"--tenantkit-capture={saved}"
            _, output = self.run("traces", *options)
            watched, others = (
                [load_trace(file) for file in Path(saved, kind).glob("*.json")]
                for kind in (WATCHED, OTHER)
            )
        if not (watched or others):
            raise UsageError(f"no passing test ran a workflow:\n{output}")
        return watched, others
