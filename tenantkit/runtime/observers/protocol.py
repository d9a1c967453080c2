"""What an observer is: a source of things that code does outside Temporal, such as log lines."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Protocol

from tenantkit.model.history import Value
from tenantkit.model.trace import Message
from tenantkit.runtime.observers.origins import current_origin
from tenantkit.runtime.state.outgoing import BACKGROUND, THE_TEST, Origin, Outgoing
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.source_lines import running_lines

activating = threading.local()
"""`.run` is the run whose code this thread is executing, outside replay."""

Gate = Callable[[Outgoing], None]
"""Sees each outside call before it is made, and may raise in order to stop it."""


@dataclass(frozen=True, eq=False)
class Report:
    """Records what one scenario's activities and workflows do, and drops the rest.

    Call it on the thread, and in the task, of the code that is observed.
    """

    state: ScenarioState
    gate: Gate | None = None

    def log(self, name: str, values: Sequence[Value]) -> None:
        """Record a log line."""
        run = getattr(activating, "run", None)
        origin = None if run else current_origin()
        source = run or (origin and origin.attempt.call)
        if source and source.run_id in self.state.runs.by_id:
            line = Message(
                kind="log",
                name=name,
                tenant=source.tenant,
                namespace=source.namespace,
                workflow_id=source.workflow_id,
                run_id=source.run_id,
                time=self.state.clock.now(),
                values=tuple(values),
                lines=running_lines(),
            )
            self.state.recorder.logs.append((line, origin))

    def has(self, origin: Origin) -> bool:
        """Whether that is one of this scenario's activities."""
        return origin.attempt.call.run_id in self.state.runs.by_id

    def call(self, outgoing: Outgoing) -> None:
        """Record an outside call that is about to be made."""
        origin, recorder = outgoing.origin, self.state.recorder
        if origin not in (BACKGROUND, THE_TEST) and not self.has(origin):
            return
        if outgoing.kind == "http" and outgoing.operation not in ("GET", "HEAD"):
            outgoing.sent.backlog = outgoing.received.backlog = recorder.outgoing.backlog
            recorder.outgoing.requests.append(outgoing)
        if origin is not THE_TEST:
            outgoing.time = self.state.clock.now()
            recorder.outgoing.append(outgoing)
            if self.gate:
                self.gate(outgoing)


class Observer(Protocol):
    """It hooks into a library for as long as its context lasts. Contexts may overlap."""

    def __call__(self, report: Report) -> AbstractContextManager[None]:
        """Begin to observe."""


@contextmanager
def observing(
    state: ScenarioState, observers: Iterable[Observer], gate: Gate | None = None
) -> Iterator[None]:
    """Run observers for a scenario."""
    with ExitStack() as stack:
        for observer in observers:
            stack.enter_context(observer(Report(state, gate)))
        yield
