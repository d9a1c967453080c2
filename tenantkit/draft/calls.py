"""The calls that a test's own code makes, which tell how each of its objects was made."""

from __future__ import annotations

import ast
import contextlib
import contextvars
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any
from unittest import mock

from temporalio import activity
from temporalio.client import Client, WithStartWorkflowOperation, WorkflowHandle
from temporalio.worker import Worker

from tenantkit.model.source import is_test_module
from tenantkit.model.trace import Trace
from tenantkit.sdk.source_lines import Line, is_projects, tree_of

_FOLLOWED: Mapping[str, tuple[Any, ...]] = {
    "worker": (Worker.__init__,),
    "start": (Client.start_workflow,),
    "operation": (WithStartWorkflowOperation.__init__,),
    "update-with-start": (
        Client.start_update_with_start_workflow,
        Client.execute_update_with_start_workflow,
    ),
    "patch": (type(mock.patch("a.b")).__enter__,),
    "patch.dict": (vars(type(mock.patch.dict({})))["_patch_dict"],),
    "result": (WorkflowHandle.result,),
    "query": (WorkflowHandle.query,),
    "signal": (WorkflowHandle.signal,),
    "update": (WorkflowHandle.execute_update, WorkflowHandle.start_update),
}
_ROLES = {inspect.unwrap(one).__code__: role for role, some in _FOLLOWED.items() for one in some}
_PATCHERS = ("unittest.mock", "contextlib", "pytest_mock.plugin")
_Blanks = dict[int, tuple[object, object]]


@dataclass(eq=False)
class Made:
    """One call, with what it returned. For `__init__`, that is the new object."""

    code: CodeType
    module: str
    caller: CodeType
    role: str
    """Which of the SDK's calls it is, if it is one that a draft needs.

    It may also be a `statement` of a test's, with its variables for arguments and its syntax tree
    for a result, or `sql` that SQLite ran.
    """
    arguments: dict[str, Any]
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    result: Any = None
    has_raised: bool = False
    inner: list[Made] = field(default_factory=list)
    """The calls that began before it had returned."""
    line: Line | None = None
    fixture: str = ""
    """The one that was being set up."""

    @property
    def first(self) -> Any:
        """Its first argument, which is a method's object."""
        return next(iter(self.arguments.values()), None)


@dataclass
class Watched:
    """One test that has passed."""

    code: CodeType | None
    trace: Trace
    calls: Sequence[Made]
    """Its own, and its fixtures'."""
    earlier: Sequence[Made]
    """Those of the fixtures that it shares with earlier tests."""
    fixtures: Mapping[str, Any]
    fixture_values: Mapping[str, Any]
    has_time_limit: bool
    """Whether pytest-timeout ends each of the project's tests."""

    def with_role(self, *roles: str) -> list[Made]:
        """The SDK's calls of these kinds that did not fail."""
        return [made for made in self.calls if made.role in roles and not made.has_raised]


@cache
def is_test_file(file: str) -> bool:
    """Whether it holds tests, or their fixtures and helpers, going by its name and its folder."""
    path = Path(file)
    return is_projects(file) and (is_test_module(path.stem) or path.parent.name == "tests")


@contextlib.contextmanager
def following(calls: list[Made]) -> Iterator[None]:
    """Add this thread's calls to the list, in the order in which they begin."""
    blanks: _Blanks = {}

    def on_call(frame: FrameType, event: str, _: object) -> Any:
        caller, role = frame.f_back, _ROLES.get(frame.f_code, "")
        if frame.f_trace or caller is None:
            return frame.f_trace  # A coroutine goes on.
        if role in ("patch", "patch.dict") and (caller := _patcher(caller)) is None:
            return None
        is_followed = role or is_test_file(caller.f_code.co_filename)
        is_tests = is_test_file(frame.f_code.co_filename) and frame.f_code.co_name[0] != "<"
        if not (is_followed or is_tests) or activity.in_activity():
            return None
        module = frame.f_globals.get("__name__", "")
        made = Made(frame.f_code, module, caller.f_code, role, {})
        if is_followed:
            made.arguments, made.line = _arguments(frame, blanks), line_in_a_test(caller)
            calls.append(made)
        frame.f_trace_lines = is_tests
        return _until_return(made, calls, blanks)

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)


def _patcher(frame: FrameType | None) -> FrameType | None:
    """What began a `mock.patch`: a test's code, or its decorator. A library's patch is its own."""
    while frame and frame.f_globals.get("__name__") in _PATCHERS:
        if frame.f_code.co_name in ("decoration_helper", "_inner"):
            return frame
        frame = frame.f_back
    return frame if frame and is_test_file(frame.f_code.co_filename) else None


def line_in_a_test(frame: FrameType | None = None) -> Line | None:
    """Where a test's own code is, at this frame or below it."""
    frame = frame or inspect.currentframe()
    while frame and not is_test_file(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


@cache
def _statements_in(file: str) -> dict[int, ast.stmt]:
    """Those that may store something, by their first line."""
    nodes = ast.walk(tree_of(file) or ast.parse(""))
    return {node.lineno: node for node in nodes if isinstance(node, ast.Assign | ast.Expr)}


def _until_return(made: Made, calls: list[Made], blanks: _Blanks) -> Callable[..., Any]:
    begun, last = len(calls), range(0)

    def on_event(frame: FrameType, event: str, value: Any) -> Any:
        nonlocal last
        if event == "line" and frame.f_lineno not in last:  # A long statement returns to its first.
            code, last = frame.f_code, range(0)
            if node := _statements_in(code.co_filename).get(frame.f_lineno):
                last = range(node.lineno, (node.end_lineno or 0) + 1)
                named = (one.id for one in ast.walk(node) if isinstance(one, ast.Name))
                known = ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins)
                values = _as_given({name: known[name] for name in named if name in known}, blanks)
                line = code.co_filename, node.lineno
                calls.append(Made(code, "", code, "statement", values, result=node, line=line))
        elif event == "exception":
            made.has_raised = value[0] is not StopIteration  # That is how an `await` ends.
        elif event == "return":
            made.result = made.first if made.code.co_name == "__init__" else value
            made.has_raised &= value is None
            made.inner = calls[begun:]
        return on_event

    return on_event


def _arguments(frame: FrameType, blanks: _Blanks) -> dict[str, Any]:
    """A collection that is given empty is a store, and must not show later what the test put in.

    `blanks` has each one by its id, with the empty copy that stands for it in every call.
    """
    named, more, keywords = inspect.getargs(frame.f_code)
    given = frame.f_locals
    values = {name: given[name] for name in (*named, more, keywords) if name and name in given}
    values |= {keywords: dict(values[keywords])} if keywords in values else {}
    for value in values.values():
        if type(value) in (list, dict, set) and not value:
            blanks.setdefault(id(value), (value, type(value)()))
    return _as_given(values, blanks)


def _as_given(values: Mapping[str, Any], blanks: _Blanks) -> dict[str, Any]:
    return {name: blanks.get(id(value), (None, value))[1] for name, value in values.items()}


def changed_arguments(function: Any, made: Made) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """The positional and the named arguments that repeat the call, without `self` or defaults."""
    parameters = list(inspect.signature(function).parameters.values())
    has_more = any(p.kind == p.VAR_POSITIONAL and made.arguments.get(p.name) for p in parameters)
    positional, named = [], {}
    for one in (p for p in parameters if p.name in made.arguments):
        value = made.arguments[one.name]
        if one.kind == one.VAR_POSITIONAL:
            positional += [(one.name, item) for item in value]
        elif one.kind == one.VAR_KEYWORD:
            named.update(value)
        elif one.kind != one.KEYWORD_ONLY and (
            has_more or one.kind == one.POSITIONAL_ONLY or one.default is one.empty
        ):
            positional.append((one.name, value))
        elif not is_default(value, one.default):
            named[one.name] = value
    return positional, named


def is_default(value: object, default: object) -> bool:
    """Only plain values are compared, since `==` may run anyone's code."""
    is_plain = type(value) is type(default) and type(value) in (str, int, float, list, dict, tuple)
    return value is default or (is_plain and value == default)
