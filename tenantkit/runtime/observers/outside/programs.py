"""Programs that an activity runs. What they are given is searched, but not what they do with it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from typing import Any

from tenantkit.runtime.observers.outside.calls import Call, Recorder, feed, hook
from tenantkit.runtime.observers.outside.files import begin_file

__tracebackhide__ = True


def _run(call: Call, command: Any, *given: Any) -> None:
    """A program is a file on the worker. A command line is the shell's, and may hold anything."""
    is_line = isinstance(command, str | bytes)
    words = [command] if isinstance(command, os.PathLike) else command
    program, *arguments = ["sh", command] if is_line else words
    path = shutil.which(name := os.fsdecode(program)) or name
    outgoing = begin_file(call, os.path.abspath(path), "run")
    outgoing.is_read = False
    feed(outgoing, [*map(os.fsdecode, arguments), *given], is_row=True)


def _started(call: Call, command: Any, environment: Mapping[Any, Any] | None) -> None:
    pairs = (map(os.fsdecode, pair) for pair in (environment or {}).items())
    _run(call, command, *(value for name, value in pairs if os.environ.get(name) != value))


def _input(call: Call, process: Any) -> None:
    if data := call.argument(0, "input"):
        _run(call, process.args, data)


EVENTS: dict[str, Recorder] = {
    "subprocess.Popen": lambda call: _started(call, call.args[1], call.args[3]),
    "os.posix_spawn": lambda call: _started(call, call.args[1], call.args[2]),
    "os.system": lambda call: _run(call, call.args[0]),
}
"""Python's audit events."""
hook("subprocess", {"Popen.communicate": lambda call: _input(call, call.target)})
hook(
    "asyncio.subprocess",
    awaited={
        "Process.communicate": lambda call: _input(
            call, call.target._transport.get_extra_info("subprocess")
        )
    },
)
