"""Faults that make one of the test's signals or updates come early, or come again."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from contextvars import Context, copy_context
from dataclasses import dataclass
from datetime import timedelta

from temporalio.exceptions import TemporalError

from tenantkit.model.refs import WorkflowRef
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.workers.held_results import WAIT_FOR_A_MESSAGE, HeldResults
from tenantkit.runtime.workers.order_faults import Armed, OrderFaults
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_WAIT_IN_REAL_TIME = timedelta(seconds=3)


@dataclass(eq=False)
class _Repeat:
    armed: Armed
    run: LiveRun
    name: str
    send: Callable[[], Awaitable[object]]
    context: Context
    """The sender's, which says for which tenant it acts."""


class UntimelyMessages:
    """It hears of each message that the test, or one of the adapter's hooks, sends."""

    settle: Callable[[], Awaitable[object]]
    run_until: Callable[[Callable[[], bool], LiveRun], Awaitable[object]]
    """Both are the time driver's, which is made later."""

    def __init__(
        self, state: ScenarioState, faults: OrderFaults, held: HeldResults, *, skips_time: bool
    ) -> None:
        self.heeded: set[str] = set()
        """The messages whose handlers changed their workflow's attributes."""
        self._state = state
        self._faults = faults
        self._held = held
        self._delay = WAIT_FOR_A_MESSAGE if skips_time else _WAIT_IN_REAL_TIME
        self._delayed: dict[WorkflowRef, Armed] = {}
        self._repeats: list[_Repeat] = []
        self._sending: set[asyncio.Task[None]] = set()

    def start_delay(self, workflow: WorkflowRef, name: str, tenant: str | None) -> timedelta | None:
        """How long the first task of a workflow that is being started should wait for a message."""
        armed = self._faults.for_use("start", name, tenant, workflow)
        if armed is None:
            return None
        self._delayed[workflow] = armed
        return self._delay

    async def before_query(self, run: LiveRun) -> None:
        """A run cannot answer before its first task, so that waits no longer."""
        if self._delayed.pop(run.workflow, None):
            await self.run_until(lambda: bool(run.tasks), run)

    async def before_message(self, run: LiveRun, name: str) -> None:
        """An earlier message is repeated first, so that the two are in a certain order."""
        if any(repeat.run.workflow == run.workflow for repeat in self._repeats):
            await self.settle()
        if (armed := self._delayed.pop(run.workflow, None)) and not run.tasks:
            attempted = f"{name} was sent before the first workflow task"
            self._faults.fire(armed, run, step=run.workflow_type, attempted=attempted)
        self._held.note_message(run.tenant, name)
        self._state.progress.tick()

    @contextlib.contextmanager
    def repeating(
        self, run: LiveRun, name: str, send: Callable[[], Awaitable[object]]
    ) -> Iterator[None]:
        """Send the message within. If a fault says so, it comes again while its answer is due."""
        armed = self._faults.for_use("message", name, run.tenant, object())
        repeats = [_Repeat(armed, run, name, send, copy_context())] if armed else []
        self._repeats += repeats
        try:
            yield
        except Exception:
            self._repeats = [repeat for repeat in self._repeats if repeat not in repeats]
            raise

    async def repeat_next(self) -> None:
        """Call it when nothing can run. Steps that wait for a message each get the repeat."""
        for repeat in self._repeats:
            tenant = repeat.run.tenant
            if not self._held.awaits_message(tenant):
                if self._faults.will_await_message(tenant):
                    continue
                self._repeats.remove(repeat)
                if repeat.armed.has_fired:
                    return await self.repeat_next()
            self._faults.fire(repeat.armed, repeat.run, step=repeat.name, attempted="it came again")
            self._held.note_message(tenant, repeat.name)
            self._sending.add(task := asyncio.create_task(_send(repeat), context=repeat.context))
            task.add_done_callback(self._sending.discard)
            await asyncio.wait([task], timeout=self._state.limits.grace)
            self._state.progress.tick()
            return None
        return None

    def close(self) -> None:
        """Give up on the repeats that no worker has taken."""
        for task in self._sending:
            task.cancel()


async def _send(repeat: _Repeat) -> None:
    with contextlib.suppress(TemporalError):  # To refuse it is right, and the trace shows it.
        await repeat.send()
