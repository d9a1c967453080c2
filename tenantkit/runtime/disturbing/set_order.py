"""Replaying runs with their sets in another order, as another worker process would have them.

Within one process a set of strings keeps its order, and a set of tasks often does, so a plain
replay passes. Here the project's loops are compiled again, to go through a set in a chosen order.
"""

from __future__ import annotations

import ast
import copy
import enum
import functools
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from types import CodeType, FunctionType, ModuleType
from typing import Any

from temporalio import worker, workflow

from tenantkit.histories.history import History
from tenantkit.model.verdict import Finding, Place
from tenantkit.report.text import natural_order
from tenantkit.runtime.disturbing.values import text_of
from tenantkit.runtime.exit_replay import replay_proven
from tenantkit.runtime.state.conditions import Conditions
from tenantkit.sdk.source_lines import Line, format_line, is_projects, tree_of
from tenantkit.unpatched import asyncio

_HOOK = "tenantkit: the order of sets"
_WALKERS = {"list", "tuple", "enumerate", "iter", "zip", "map", "deque", "extend", "fromkeys"}
_LIKELY = "another worker has the set in another order: use sorted(), a list, or workflow.wait"
_MOST_MODULES = 50


async def replay_in_any_order(
    histories: Sequence[History], options: Mapping[str, Any], conditions: Conditions
) -> list[Finding]:
    """Once; and once more if the code went through a set whose order is not fixed."""
    orders = [_Order(is_reversed=False), _Order(is_reversed=True)]
    for order in orders:
        try:
            with_order = {**options, "interceptors": [*options["interceptors"], order]}
            verdict = await replay_proven(histories, with_order, conditions)
        finally:
            order.restore()
        failed = [finding for finding in verdict.findings if finding.severity == "violation"]
        if failed or not order.lines:
            return [order.explain(finding) for finding in failed[:1]]
    for history in histories:
        if finding := _mixed_up(history, *(o.steps.get(history.run_id, []) for o in orders)):
            return [finding]
    return []


@dataclass(frozen=True)
class _Step:
    """Equal for equal calls."""

    name: str
    args: str
    task: int = field(compare=False)
    """The history's length as it began."""
    line: Line | None = field(compare=False)


def _mixed_up(history: History, one: list[_Step], other: list[_Step]) -> Finding | None:
    """The SDK compares only names, so it lets one activity's calls change places."""
    common = set(one) & set(other)
    swapped = [a for a, b in zip(one, other, strict=False) if a != b and {a, b} <= common]
    if not swapped:
        return None
    # Calls that begin together are all made, and their results may be interchangeable.
    begun = {(step, step.task) for step in other}
    moved = [step for step in swapped if (step, step.task) not in begun]
    step = (moved or swapped)[0]
    harm = "some calls are repeated, and others never made"
    return Finding(
        "replay/nondeterminism" if moved else "replay/unordered-call",
        f"{history.workflow_type} begins {step.name} in the order of a set, so after a restart "
        f"{harm if moved else 'each result goes to another call'}",
        severity="violation" if moved else "warning",
        places=(Place("found", history.workflow_id, history.run_id, None, step.name),),
        location=format_line(step.line),
        likely=_LIKELY,
    )


class _Order(worker.Interceptor):
    """One of two opposite orders. A live run had at most one of them."""

    def __init__(self, *, is_reversed: bool) -> None:
        self.lines: dict[str, Line] = {}
        """By run id, where it last went through a set."""
        self.steps: dict[str, list[_Step]] = {}
        self._is_reversed = is_reversed
        self._originals: dict[FunctionType, CodeType] = {}

    def of(self, value: Any) -> Any:
        if type(value) not in (set, frozenset) or len(value) < 2 or not any(map(_varies, value)):
            return value
        if not workflow.in_workflow():
            return value
        frame = sys._getframe(1)
        self.lines[workflow.info().run_id] = (frame.f_code.co_filename, frame.f_lineno)
        return sorted(value, key=_rank, reverse=self._is_reversed)

    def restore(self) -> None:
        for function, code in self._originals.items():
            function.__code__ = code

    def explain(self, finding: Finding) -> Finding:
        lines = (self.lines.get(place.run_id) for place in finding.places)
        if line := next(filter(None, lines), None):
            message = f"with a set in another order, {finding.message}"
            return replace(finding, message=message, location=format_line(line), likely=_LIKELY)
        return finding

    def workflow_interceptor_class(self, input: Any) -> type[worker.WorkflowInboundInterceptor]:
        order = self

        class Inbound(worker.WorkflowInboundInterceptor):
            def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
                super().init(Outbound(outbound))

            async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
                order.steps[workflow.info().run_id] = []
                with workflow.unsafe.sandbox_unrestricted():
                    order._recompile(input.type)
                return await super().execute_workflow(input)

        class Outbound(worker.WorkflowOutboundInterceptor):
            def start_activity(self, input: worker.StartActivityInput) -> Any:
                order._note(input.activity, input.args)
                return super().start_activity(input)

            async def start_child_workflow(self, input: worker.StartChildWorkflowInput) -> Any:
                order._note(input.workflow, input.args)
                return await super().start_child_workflow(input)

        return Inbound

    def _note(self, name: str, args: Sequence[Any]) -> None:
        run_id, task = workflow.info().run_id, workflow.info().get_current_history_length()
        with workflow.unsafe.sandbox_unrestricted():
            step = _Step(name, text_of(args), task, self.lines.get(run_id))
            self.steps.setdefault(run_id, []).append(step)

    def _recompile(self, flow: type) -> None:
        for function in _functions_around(flow):
            old = function.__code__
            new = _compiled(old.co_filename).get((old.co_qualname, old.co_firstlineno))
            if new and new.co_freevars == old.co_freevars and function not in self._originals:
                self._originals[function] = old
                function.__code__ = self._hooked(new)

    def _hooked(self, code: CodeType) -> CodeType:
        def hooked(constant: Any) -> Any:
            if isinstance(constant, CodeType):
                return self._hooked(constant)
            return self if isinstance(constant, str) and constant == _HOOK else constant

        return code.replace(co_consts=tuple(map(hooked, code.co_consts)))

    def pop(self, value: Any) -> Any:
        """Stands for the `value` of `value.pop()`."""
        ordered = self.of(value)
        if ordered is value or type(value) is not set:
            return value
        frame = sys._getframe(1)
        self.lines[workflow.info().run_id] = (frame.f_code.co_filename, frame.f_lineno)
        value.remove(ordered[0])
        return ordered[:1]


def _varies(item: object) -> bool:
    """Whether its hash differs from one process to the next. A number's does not."""
    if isinstance(item, tuple):
        return any(map(_varies, item))
    if isinstance(item, int | float):
        return False
    is_salted = isinstance(item, str | bytes | enum.Enum | date)
    return is_salted or isinstance(item, asyncio.Future) or type(item).__hash__ is object.__hash__


def _rank(item: object) -> list[tuple[int, str]]:
    """A task's name has its number."""
    return natural_order(item.get_name() if isinstance(item, asyncio.Task) else repr(item))


def _functions_around(flow: type) -> Iterator[FunctionType]:
    """Those of the workflow's modules, and of the project's modules that these use."""
    seen: set[int] = set()
    waiting: list[Any] = list(flow.__mro__[:-1])
    modules = 0
    for item in waiting:
        if id(item) in seen:
            continue
        seen.add(id(item))
        kind = type(item)
        if kind is FunctionType:
            waiting += filter(None, [vars(item).get("__wrapped__")])
            if is_projects(item.__code__.co_filename):
                waiting.append(item.__globals__)
                yield item
        elif kind in (staticmethod, classmethod, property):
            waiting.append(item.fget if kind is property else item.__func__)
        elif kind is ModuleType:
            waiting.append(vars(item))
        elif kind is dict and modules < _MOST_MODULES:
            if is_projects(str(item.get("__file__") or "<")):
                modules += 1
                waiting += [value for value in item.values() if type(value) is not dict]
        elif issubclass(kind, type):
            waiting += [value for value in vars(item).values() if type(value) is not dict]


@functools.lru_cache(maxsize=256)
def _compiled(file: str) -> dict[tuple[str, int], CodeType]:
    """By name and first line, the file's functions that may go through a set."""
    tree = tree_of(file)
    if tree is None:
        return {}
    hooked = ast.fix_missing_locations(_Hooking().visit(copy.deepcopy(tree)))
    codes = [compile(hooked, file, "exec", dont_inherit=True)]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return {(code.co_qualname, code.co_firstlineno): code for code in codes if _has_hook(code)}


def _has_hook(code: CodeType) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    texts = (constant for constant in code.co_consts if isinstance(constant, str))
    return _HOOK in texts or any(map(_has_hook, inner))


class _Hooking(ast.NodeTransformer):
    """The hook is a constant, since the sandbox would notice a new global or an import."""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        if isinstance(node, ast.For | ast.comprehension):
            node.iter = _through("of", node.iter)
        elif isinstance(node, ast.Starred) and isinstance(node.ctx, ast.Load):
            node.value = _through("of", node.value)
        elif isinstance(node, ast.Call):
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            if name in _WALKERS:
                node.args = [
                    a if isinstance(a, ast.Starred) else _through("of", a) for a in node.args
                ]
            elif name == "pop" and isinstance(node.func, ast.Attribute) and not node.args:
                node.func.value = _through("pop", node.func.value)
        return node


def _through(method: str, value: ast.expr) -> ast.expr:
    call = ast.Call(ast.Attribute(ast.Constant(_HOOK), method, ast.Load()), [value], [])
    return ast.copy_location(call, value)
