"""How long a project's tests may go without progress, and the watch on that from outside pytest."""

from __future__ import annotations

import argparse
import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

from tenantkit.runtime.state.limits import Limits

PULSE_FILE = "pulse"
"""At each sign of progress, a process of pytest's adds a line to it with its limit in seconds."""
ADVICE = "If it is only slow, raise pytest's --tenantkit-timeout"


class Deadline:
    """The last resort, for a hang that `deadline_plugin` cannot interrupt."""

    def __init__(self, folder: Path, arguments: Sequence[str]) -> None:
        self._file = folder / PULSE_FILE
        self._file.touch()
        self._offset, self._since = 0, time.monotonic()
        # Until pytest starts, a test command may be installing packages.
        limits = _limits_in(arguments)
        self.seconds = limits.whole_wait + limits.silent_test

    def has_passed(self) -> bool:
        """Whether every process has been silent for too long."""
        with self._file.open("rb") as pulse:
            pulse.seek(self._offset)
            for line in (line for line in pulse if line.endswith(b"\n")):
                self._offset += len(line)
                self._since, self.seconds = time.monotonic(), 2 * float(line)
        return time.monotonic() - self._since > self.seconds


def _limits_in(arguments: Sequence[str]) -> Limits:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--tenantkit-timeout", type=float, default=Limits().timeout)
    with contextlib.suppress(argparse.ArgumentError):  # pytest will say what is wrong.
        return Limits(parser.parse_known_args(arguments)[0].tenantkit_timeout)
    return Limits()
