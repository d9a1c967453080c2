"""Running a project's tests in a process of their own, for a command that needs their runs."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tenantkit.model.errors import UsageError
from tenantkit.model.files import open_log
from tenantkit.model.store import load_trace
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding
from tenantkit.model.warnings import EXPOSED, keep_warnings
from tenantkit.upgrade import guard
from tenantkit.upgrade.copies import Copies
from tenantkit.upgrade.deadline import ADVICE, Deadline
from tenantkit.upgrade.inputs import Inputs
from tenantkit.upgrade.scratch import scratch_folder

WATCHED, OTHER = "watched", "other"
"""The folders for the traces that a policy file would judge, and for those of harnesses."""
HUNG = 124
"""The exit status of a pytest that had to be killed."""
_LINES_QUOTED = 30
_LONGEST_LINE = 4000
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Tests:
    """A project's tests, and how to run them."""

    folder: Path
    arguments: Sequence[str] = ()
    command: Sequence[str] = (sys.executable, "-m", "pytest")
    environment: Mapping[str, str] | None = None
    copies: Copies | None = None
    """Given if the folder is in a copy, from which all the repository's code must then come."""
    inputs: Inputs = field(default_factory=Inputs)
    """What its runs in a copy have depended on so far."""

    def run(
        self, plugin: str, *options: str, on_poll: Callable[[], object] = lambda: None
    ) -> tuple[int, str]:
        """Run pytest with a tenantkit plugin. Return its exit status and last output lines.

        `on_poll` is called a few times a second, and once more after the end.
        """
        with scratch_folder() as exchange:
            plugins = [*(["revision"] if self.copies else []), "session", "deadline", plugin]
            modules = (one if "." in one else f"tenantkit.upgrade.{one}_plugin" for one in plugins)
            ours = [word for module in modules for word in ("-p", module)]
            ours += [f"--tenantkit-exchange={exchange}", f"--override-ini=cache_dir={exchange}/c"]
            deadline, output = Deadline(exchange, self.arguments), exchange / "output"
            with self._started([*ours, "-q", "--tb=short", *options], output) as process:
                while process.poll() is None and not deadline.has_passed():
                    on_poll()
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
                status = process.poll()
            tail = _last_lines(output)
            if status == guard.CANNOT_RUN:
                raise UsageError(tail)
            self._take_reports(exchange)
        on_poll()
        if status is None:
            return HUNG, f"{tail}\npytest made no progress for {deadline.seconds:g} s. {ADVICE}"
        return status, tail

    def capture(self, into: Path, *options: str) -> tuple[int, str]:
        """Run them watched, and save each passing test's histories in a folder of its own."""
        ours = "--tenantkit-report-only", f"--tenantkit-capture={into}"
        return self.run("capture", *ours, *options)

    def traces(self) -> tuple[list[Trace], list[Trace]]:
        """Run them watched. Return the passing ones' traces: watch mode's, and harnesses'."""
        with scratch_folder() as saved:
            options = "--tenantkit-report-only", f"--tenantkit-capture={saved}"
            _, output = self.run("traces", *options)
            watched, others = (
                [load_trace(file) for file in (saved / kind).glob("*.json")]
                for kind in (WATCHED, OTHER)
            )
        if not (watched or others):
            raise UsageError(f"no passing test ran a workflow:\n{output}")
        return watched, others

    @contextlib.contextmanager
    def _started(self, options: Sequence[str], output: Path) -> Iterator[subprocess.Popen[bytes]]:
        """Leaving closes the guard's stdin, and waits until it has ended every process."""
        guarded = [sys.executable, "-I", "-S", guard.__file__, *self.command]
        with open_log(output) as stream:
            try:
                process = subprocess.Popen(
                    [*guarded, *options, *self.arguments],
                    cwd=self.folder,
                    env=self.environment,
                    stdin=subprocess.PIPE,
                    stdout=stream,
                    stderr=stream,
                    start_new_session=True,  # It has to outlive a signal to our process group.
                )
            except OSError as error:
                raise UsageError(f"cannot run pytest in {self.folder}: {error.strerror}") from None
        with process:
            yield process

    def _take_reports(self, exchange: Path) -> None:
        for report in exchange.glob("*.inputs"):
            self.inputs.add(json.loads(report.read_bytes()))
        for report in exchange.glob("*.exposed"):
            keep_warnings([Finding(EXPOSED, report.read_text("utf-8"), severity="warning")])
        for report in exchange.glob("*.misplaced"):
            raise UsageError(
                f"the tests imported {os.fsdecode(report.read_bytes())} instead of that revision's "
                "copy. If it is installed, install it again from this checkout; if the tests put "
                "it on sys.path, use a path relative to their own file"
            )


def _last_lines(file: Path) -> str:
    tail = deque[str](maxlen=_LINES_QUOTED)
    with file.open(encoding="utf-8", errors="replace") as stream:
        for line in iter(functools.partial(stream.readline, _LONGEST_LINE), ""):
            if not line.startswith("::"):  # GitHub would take a quoted annotation for ours.
                tail.append(line)
    return "".join(tail).rstrip("\n")
