"""Finding the line of the user's code behind a command or an error."""

from __future__ import annotations

import ast
import asyncio
import inspect
import linecache
import os
import re
import sys
import sysconfig
import traceback
import weakref
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from types import CodeType, CoroutineType, FrameType, FunctionType, MethodType
from typing import Any

import temporalio

from tenantkit.sdk.private import LOOP_FUNCTION, watch_tasks

Line = tuple[str, int]

# An interceptor's frame is the user's too, but it is the same for every step.
_INTERCEPTING = frozenset(
    {
        "continue_as_new",
        "signal_child_workflow",
        "signal_external_workflow",
        "start_activity",
        "start_child_workflow",
        "start_local_activity",
        "start_nexus_operation",
    }
)
_AROUND_EVERY_STEP = ("execute_activity", "execute_workflow")
_MOST_WRAPPERS = 10
_MOST_CALLERS = 3
_FRAME = re.compile(r'  File "(?P<file>.+?)", line (?P<line>\d+).*\n(?:    .*\n?)*')
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_SDK = f"{Path(temporalio.__file__).parent}{os.sep}"
_OURS = f"{Path(__file__).parents[1]}{os.sep}"
_EXAMPLE = f"{_OURS}_example{os.sep}"


def is_sdks(file: str) -> bool:
    """Whether a source file is part of Temporal's SDK."""
    return file.startswith(_SDK)


@cache
def is_users(file: str) -> bool:
    """Whether a source file is neither Python's, the SDK's nor ours."""
    if file.startswith(("<", _SDK, _OURS)) and not file.startswith(_EXAMPLE):
        return False
    return "-packages" in file or not file.startswith(_STANDARD_LIBRARY)


@cache
def is_projects(file: str) -> bool:
    """Whether a source file is the user's, and not an installed library's either."""
    return is_users(file) and _is_own(file)


def project_modules() -> dict[str, str]:
    """The file of each of the project's modules that has been imported."""
    files = {n: getattr(m, "__dict__", {}).get("__file__") for n, m in list(sys.modules.items())}
    return {
        name: file for name, file in files.items() if isinstance(file, str) and is_projects(file)
    }


def is_in_the_code(word: str) -> bool:
    """Whether the project's source has this word, which tells a field name from data."""
    return any(word in _words_in(file) for file in project_modules().values())


@cache
def _words_in(file: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^\W\d][\w-]*", "".join(linecache.getlines(file))))


@cache
def tree_of(file: str) -> ast.Module | None:
    """The file's syntax tree, if it has one. Do not change it."""
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):
        return None


def _is_own(file: str) -> bool:
    return "-packages" not in file or file.startswith(_EXAMPLE)


def _best(lines: Iterable[Line | None]) -> Line | None:
    """The first line in the project's own code, or else the first in a library."""
    known = list(filter(None, lines))
    return next((line for line in known if _is_own(line[0])), known[0] if known else None)


def format_line(line: Line | None) -> str | None:
    """`file:line`, relative to the current folder if the file is below it."""
    if line is None:
        return None
    try:
        return f"{_shown(line[0], os.getcwd())}:{line[1]}"
    except OSError:  # A test has deleted the folder that it is in.
        return f"{line[0]}:{line[1]}"


@cache
def _shown(name: str, folder: str) -> str:
    file = Path(name)
    return (file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix()


def running_lines() -> tuple[str, ...]:
    """The project's innermost few lines in this task or thread, as `file:line`."""
    lines: list[str] = []
    frame: FrameType | None = sys._getframe(1)
    while frame and len(lines) < _MOST_CALLERS and (code := frame.f_code).co_name != LOOP_FUNCTION:
        if is_projects(code.co_filename) and code.co_name not in _AROUND_EVERY_STEP:
            lines.append(str(format_line((code.co_filename, frame.f_lineno))))
        frame = frame.f_back
    return tuple(lines)


def code_of(function: object) -> CodeType | None:
    """The user's code in a function or a coroutine, below any decorators and partials."""
    codes = [function.cr_code] if type(function) is CoroutineType else []
    for _ in range(_MOST_WRAPPERS):
        if type(function) is partial:
            function = function.func
        elif type(function) is MethodType:
            function = function.__func__
        elif type(function) is FunctionType:
            codes.append(function.__code__)
            function = getattr(function, "__wrapped__", None)
    return next((code for code in reversed(codes) if is_users(code.co_filename)), None)


def definition_of(function: object) -> Line | None:
    """Its `def` or `lambda`, if it is the user's."""
    code = code_of(function)
    return _definition(code.co_filename, code.co_firstlineno, code.co_name) if code else None


def class_definition(kind: type) -> Line | None:
    """Its `class`, if it has source."""
    try:
        return inspect.getfile(kind), inspect.getsourcelines(kind)[1]
    except (OSError, TypeError):
        return None


@cache
def _definition(file: str, first: int, name: str) -> Line:
    """Python's own first line is that of the first decorator."""
    texts = enumerate(linecache.getlines(file)[first - 1 :], first)
    return file, next((number for number, text in texts if f"def {name}" in text), first)


def line_in_trace(stack_trace: str) -> Line | None:
    """The innermost of the user's lines in a formatted traceback."""
    return _best((frame["file"], int(frame["line"])) for frame in reversed(_frames(stack_trace)))


def users_frames(stack_trace: str) -> tuple[str | None, str]:
    """That line as `file:line`, and the user's frames as they were printed."""
    return format_line(line_in_trace(stack_trace)), "".join(f[0] for f in _frames(stack_trace))


def _frames(stack_trace: str) -> list[re.Match[str]]:
    return [frame for frame in _FRAME.finditer(stack_trace + "\n") if is_users(frame["file"])]


def line_in_stack(frame: FrameType | None) -> Line | None:
    """The innermost of the user's lines in a running workflow's stack."""
    fallback = None
    while frame is not None and (code := frame.f_code).co_name != LOOP_FUNCTION:
        if is_users(code.co_filename) and code.co_name not in _INTERCEPTING:
            if _is_own(code.co_filename):
                return code.co_filename, frame.f_lineno
            fallback = fallback or (code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return fallback


class LineFinder:
    """Tells which of the user's lines one workflow instance is acting for."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self._origins: weakref.WeakKeyDictionary[Any, Line | None] = weakref.WeakKeyDictionary()
        watch_tasks(loop, self._remember)

    def _remember(self, task: asyncio.Task[Any]) -> None:
        """`gather(execute_activity(...))` runs the step in a task with no frame of the user's."""
        self._origins[task] = self.current()

    def current(self) -> Line | None:
        """The running line; else the one that raised; else the one that started this task."""
        running = line_in_stack(sys._getframe(2))
        if running and _is_own(running[0]):
            return running
        raised = [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(sys.exc_info()[2])
            if is_users(frame.f_code.co_filename) and frame.f_code.co_name not in _INTERCEPTING
        ]
        task = asyncio.current_task(self._loop)
        return _best([running, *reversed(raised), self._origins.get(task) if task else None])
