"""What an observer is: a source of things that code does outside Temporal, such as log lines."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Protocol

from tenantkit.model.history import Value
from tenantkit.model.trace import Message
from tenantkit.runtime.state.attempts import current_attempt
from tenantkit.runtime.state.scenario_state import ScenarioState

activating = threading.local()
"""`.run` is the run whose code this thread is executing, outside replay."""


class Report(Protocol):
    """Records one thing under the activity or workflow that is doing it, and drops any other."""

    def __call__(self, kind: Any, name: str, values: Sequence[Value]) -> None:
        """Call it on the thread, and in the task, of the code that is observed."""


class Observer(Protocol):
    """It hooks into a library for as long as its context lasts. Contexts may overlap."""

    def __call__(self, report: Report) -> AbstractContextManager[None]:
        """Begin to observe."""


@contextmanager
def observing(state: ScenarioState, observers: Iterable[Observer]) -> Iterator[None]:
    """Run observers for a scenario, which takes only what its own runs do."""

    def report(kind: Any, name: str, values: Sequence[Value]) -> None:
        attempt = current_attempt()
        source = getattr(activating, "run", None) or (attempt and attempt.call)
        if source and source.run_id in state.runs.by_id:
            state.recorder.messages.append(
                Message(
                    kind=kind,
                    name=name,
                    tenant=source.tenant,
                    namespace=source.namespace,
                    workflow_id=source.workflow_id,
                    run_id=source.run_id,
                    time=state.clock.now(),
                    values=tuple(values),
                )
            )

    with ExitStack() as stack:
        for observer in observers:
            stack.enter_context(observer(report))
        yield
