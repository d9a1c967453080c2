"""Programs that an activity runs. What they are given is searched, but not what they do with it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from typing import Any

from tenantkit.runtime.observers.outside.calls import Call, Recorder, feed, hook
from tenantkit.runtime.observers.outside.files import begin_run, program_of_pipe

__tracebackhide__ = True


def _words(command: Any) -> list[str]:
    """The program's path, and its arguments. A command line is the shell's."""
    if isinstance(command, str | bytes):
        command = ["sh", command]
    name, *arguments = map(os.fsdecode, [command] if isinstance(command, os.PathLike) else command)
    return [os.path.abspath(shutil.which(name) or name), *arguments]


def _run(call: Call, command: Any, environment: Mapping[Any, Any] | None = None) -> None:
    program, *arguments = _words(command)
    pairs = (map(os.fsdecode, pair) for pair in (environment or {}).items())
    added = [value for name, value in pairs if os.environ.get(name) != value]
    feed(begin_run(call, program), [*arguments, *added], is_row=True)


def _opened(call: Call) -> None:
    process = call.target

    def note_input(_: None) -> None:
        if process.stdin:
            program_of_pipe[os.fstat(process.stdin.fileno()).st_ino] = _words(process.args)[0]

    call.succeeded = note_input


EVENTS: dict[str, Recorder] = {
    "subprocess.Popen": lambda call: _run(call, call.args[1], call.args[3]),
    "os.posix_spawn": lambda call: _run(call, call.args[1], call.args[2]),
    "os.system": lambda call: _run(call, call.args[0]),
}
"""Python's audit events."""
hook("subprocess", {"Popen.__init__": _opened})
