"""Faults that hold a step's result back: behind other steps' results, or behind a message."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from datetime import timedelta

from temporalio.service import RPCError

from tenantkit.model.trace import Call
from tenantkit.runtime.servers.base import Server, TaskCheck
from tenantkit.runtime.state.clock import earliest
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.workers.holds import Wait, last_safe_moment
from tenantkit.runtime.workers.order_faults import Armed, OrderFaults
from tenantkit.sdk.private import Completion, variants
from tenantkit.unpatched import asyncio

WAIT_FOR_A_MESSAGE = timedelta(seconds=20)
_POLL_SECONDS = 0.005


@dataclass(eq=False)
class _Step:
    """An activity or a child that a fault is meant for."""

    armed: Armed
    run: LiveRun
    name: str
    id: str
    is_child: bool
    call: Call | None = None
    """The attempt that is held. A child is held at the first of its activities to end."""
    has_message: bool = False

    @property
    def awaits_message(self) -> bool:
        is_over = self.has_message or self.armed.is_spent
        return self.armed.fault.behaviour.ends == "after-message" and not is_over

    @property
    def ends_together(self) -> bool:
        return self.armed.fault.behaviour.ends == "together"


class HeldResults:
    """Results are released only when nothing else can run, so their order is repeatable."""

    def __init__(self, state: ScenarioState, server: Server, faults: OrderFaults) -> None:
        self._state = state
        self._server = server
        self._faults = faults
        self._steps: dict[tuple[str, str, str], _Step] = {}
        self._held: list[_Step] = []
        self._gathering: dict[LiveRun, asyncio.Future[None] | None] = {}
        """The runs whose next task must have all their held results, and the work to that end."""

    def note_scheduled(self, run: LiveRun, completion: Completion) -> None:
        """Count uses as the workflow schedules them, since parallel ones begin in any order."""
        for kind, body in () if run.stubbed else variants(completion.successful.commands):
            if is_child := kind == "start_child_workflow_execution":
                name, step_id = body.workflow_type, body.workflow_id
            elif kind == "schedule_activity":
                name, step_id = body.activity_type, body.activity_id
            else:
                continue
            use = (run.run_id, name, step_id)
            if armed := self._faults.for_use("result", name, run.tenant, use):
                self._steps.setdefault(use, _Step(armed, run, name, step_id, is_child))

    async def hold(self, call: Call, wait: Wait) -> None:
        """Keep the result of an attempt that has done its work, if a fault says so."""
        if call.kind == "local-activity" or (step := self._step_of(call)) is None:
            return
        step.call, clock = call, self._state.clock
        delay = step.armed.fault.delay or timedelta(0)
        # An activity that runs until this one has ended would keep the scenario from being idle.
        patience = timedelta(seconds=self._state.limits.timeout / 2)
        longest = delay + (WAIT_FOR_A_MESSAGE if step.awaits_message else patience)
        until = earliest(last_safe_moment(self._state, timedelta(0)), clock.now() + longest)
        if not step.awaits_message:
            self._fire(step, "it ran, and its result was held back")
        if delay:
            await wait(until=earliest(until, clock.now() + delay))
        self._held.append(step)
        try:
            await wait(until=until, holding=lambda: step in self._held)
        finally:
            if step in self._held:
                self._held.remove(step)

    def awaits_message(self, tenant: str | None) -> bool:
        """Whether a result is held until this tenant's next message."""
        return bool(self._awaiting(tenant))

    def note_message(self, tenant: str | None, name: str) -> None:
        """Hear that the test sends a message to one of the tenant's workflows."""
        for step in self._awaiting(tenant):
            step.has_message = True
            self._fire(step, f"it ran, and {name} was sent before its result")

    async def release_next(self) -> None:
        """Call it when nothing can run. It releases the step whose fault was injected first."""
        if due := self._in_order([step for step in self._held if not step.awaits_message]):
            self._release(first := due[0])
            if first.ends_together and self._companions(first.run):
                self._gathering.setdefault(first.run, None)

    def check_task(self, run: LiveRun) -> TaskCheck | None:
        """Fail the task that has only the first result, once the server has the others too."""
        return self._gather(run) if run in self._gathering else None

    async def _gather(self, run: LiveRun) -> bool:
        if run in self._gathering:
            work = self._gathering[run] or asyncio.ensure_future(self._release_companions(run))
            self._gathering[run] = work
            await work
        return False

    async def _release_companions(self, run: LiveRun) -> None:
        try:
            # A child may need time to pass before it ends, which an open task prevents.
            with contextlib.suppress(TimeoutError, RPCError):
                async with asyncio.timeout(self._state.limits.clean_up):
                    while companions := self._companions(run):
                        self._release(companions[0])
                        while await self._is_pending(companions[0]):
                            await asyncio.sleep(_POLL_SECONDS)
        finally:
            del self._gathering[run]

    async def _is_pending(self, step: _Step) -> bool:
        described = await self._server.describe(step.run)
        if step.is_child:
            return any(child.workflow_id == step.id for child in described.pending_children)
        return any(activity.activity_id == step.id for activity in described.pending_activities)

    def _step_of(self, call: Call) -> _Step | None:
        uses = [(call.run_id, call.name, call.step_id)]
        run = self._state.runs.by_id.get(call.run_id)
        while run is not None and run.parent is not None:
            uses.append((run.parent.run_id, run.workflow_type, run.workflow_id))
            run = run.parent
        steps = filter(None, map(self._steps.get, uses))
        return next((step for step in steps if step.call is None and not step.armed.is_spent), None)

    def _awaiting(self, tenant: str | None) -> list[_Step]:
        return [s for s in self._held if s.awaits_message and tenant in (None, s.run.tenant)]

    def _companions(self, run: LiveRun) -> list[_Step]:
        return self._in_order([s for s in self._held if s.run is run and s.ends_together])

    def _in_order(self, steps: list[_Step]) -> list[_Step]:
        scheduled = list(self._steps.values()) if steps else []
        return sorted(steps, key=lambda step: (step.armed.number, scheduled.index(step)))

    def _release(self, step: _Step) -> None:
        self._held.remove(step)
        self._state.progress.tick()
        self._state.clock.notify()

    def _fire(self, step: _Step, attempted: str) -> None:
        self._faults.fire(step.armed, step.run, step=step.name, attempted=attempted)
