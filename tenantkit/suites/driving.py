"""Taking cases through a platform, as its adapter says that they go."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from tenantkit.adapter import Adapter, StepRef, as_step, provides
from tenantkit.checks.steps import is_step
from tenantkit.model.tenant import Tenant
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.workers.stubs import Stub

__tracebackhide__ = True

_JUMPS_FOLLOWED = 1000


class CaseDriver:
    """The moves that rules share."""

    adapter: Adapter

    def case_options(self, *, review: bool) -> dict[str, Any]:
        """The options of an ordinary case, or of one that needs a review."""
        return dict(self.adapter.reviews.options) if review and self.adapter.reviews else {}

    @property
    def can_review(self) -> bool:
        """Whether the adapter can take a case through a review."""
        return self.adapter.reviews is not None and provides(self.adapter, "decide")

    async def lead_to(self, kit: Harness, run: CaseHandle, step: str) -> None:
        """Take a case as far as a step, with an approval or the adapter's `finish` if need be."""
        await kit.settle()
        if not run.calls(step):
            if self.is_reviewed(run) and await run.reaches_review():
                await run.decide(True)
            await self.finish(kit, run)
        await run.reaches(step)

    async def complete(self, kit: Harness, run: CaseHandle, *, approve: bool = True) -> bool:
        """Take a case to its end, deciding its review if it has one. False if it never ends."""
        if self.is_reviewed(run) and await run.reaches_review():
            deciding = await self.sending(kit, run.decide(approve))
            ended: bool = await self.alongside(deciding, self.see_out(kit, run))
            return ended
        return await self.see_out(kit, run)

    async def see_out(self, kit: Harness, run: CaseHandle) -> bool:
        """Take a case that needs no more decisions to its end. False if it never ends."""
        await self.finish(kit, run)
        return await run.ends()

    async def finish(self, kit: Harness, run: CaseHandle) -> None:
        """Call the adapter's `finish` once the case is idle, unless it has ended by then."""
        if not provides(self.adapter, "finish"):
            return
        await kit.settle()
        if run._record.is_answered:
            return
        try:
            if (await run.handle.describe()).status == WorkflowExecutionStatus.RUNNING:
                await run._call_hook(kit.adapter.finish, run)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise

    async def call(self, kit: Harness, tenant: Tenant, hook: str, *args: Any) -> Any:
        """Call a hook of the adapter's with the tenant's client and these arguments."""
        scenario = kit._scenario
        with scenario.acting_as(tenant):
            async with scenario.watchdog.waiting(f"the adapter's {hook}()"):
                method = getattr(kit.adapter, hook)
                return await scenario.hooks.call(method, scenario.client(tenant), *args)

    async def complete_all(self, kit: Harness, runs: Sequence[CaseHandle]) -> None:
        """Take each case to its end."""
        for run in runs:
            await self.complete(kit, run)

    async def sending(self, kit: Harness, request: Any) -> asyncio.Future[Any]:
        """Send a request whose answer may have to wait for time to move, or for a worker."""
        task: asyncio.Future[Any] = asyncio.ensure_future(request)
        await kit._scenario.updates.until_sent(task)
        return task

    async def alongside(self, task: asyncio.Future[Any], work: Any) -> Any:
        """Await the work, and then the task. The task is cancelled if the work fails."""
        try:
            result = await work
            await task
            return result
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def run_case(self, kit: Harness, tenant: Tenant, *, review: bool = False) -> CaseHandle:
        """Start a case and take it to its end."""
        run = await kit.start(tenant, **self.case_options(review=review))
        await self.complete(kit, run)
        return run

    async def in_lockstep(
        self, kit: Harness, steps: Iterable[str], tenants: Iterable[Tenant]
    ) -> list[CaseHandle]:
        """Start cases that pass each of these steps together, so that races really happen."""
        holds = [kit.stub(step).holds() for step in steps]
        runs = [await kit.start(tenant) for tenant in tenants]
        for hold in holds:
            await kit.settle()
            hold.remove()
        return runs

    async def follow(self, kit: Harness, run: CaseHandle) -> None:
        """Advance time until the case ends, no timer is due, or the limit on jumps is reached."""
        scenario, live = kit._scenario, run._run
        progress = scenario.state.progress
        last = progress.jumps + _JUMPS_FOLLOWED
        async with scenario.watchdog.waiting(f"the end of {run.workflow_id}"):
            await scenario.driver.run_until(lambda: run._has_ended or progress.jumps >= last, live)

    async def reconcile(self, kit: Harness) -> None:
        """Run the adapter's reconciler, and complete the cases that were stuck until then."""
        if not (self.adapter.recovery and self.adapter.recovery.reconcile):
            return
        scenario = kit._scenario
        async with scenario.watchdog.waiting("the adapter's `recovery.reconcile`"):
            await scenario.hooks.call(self.adapter.recovery.reconcile, kit)
        await kit.settle()
        for started in kit._cases:
            if started.labels & {"stalled", "gave-up"}:
                await kit._cases.run_out(started)

    def is_reviewed(self, run: CaseHandle) -> bool:
        """Whether the case was started so as to need a review."""
        wanted = self.case_options(review=True)
        return self.can_review and all(run.case.options.get(k) == v for k, v in wanted.items())


class Hold:
    """Blocks the calls of a step, which is given by name or by a predicate on calls."""

    def __init__(self, kit: Harness, *steps: StepRef) -> None:
        self._kit = kit
        self._stubs = [stub.holds() for step in steps for stub in self._stubs_of(step)]

    def remove(self) -> None:
        """Release the held calls, and take no new ones."""
        for stub in self._stubs:
            stub.remove()

    def _stubs_of(self, ref: StepRef) -> list[Stub]:
        kit, step = self._kit, as_step(ref)
        if isinstance(step, str):
            return [kit.stub(ref)]

        def passes(*_: object) -> bool:
            info = activity.info() if activity.in_activity() else None
            use = info and not info.is_local and (info.workflow_run_id, info.activity_id)
            return any((c.run_id, c.step_id) == use and is_step(c, step) for c in kit.calls())

        names = kit._scenario.pool.registered(workflows=False)
        return [kit.stub(name, when=passes) for name in names]
