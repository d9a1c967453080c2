"""Taking cases through a platform, as its adapter says that they go."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any

from temporalio.service import RPCError, RPCStatusCode

from tenantkit.adapter import StepRef
from tenantkit.model.fault import Fault
from tenantkit.model.tenant import Tenant
from tenantkit.runtime.controls.cases import has_ended
from tenantkit.runtime.controls.disturbances import lengthen_timeouts
from tenantkit.runtime.controls.hooks import call_reconciler, call_with_client
from tenantkit.runtime.controls.waits import advance_until, resume_stalled_cases
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.workers.stubs import Stub
from tenantkit.suites.engine.attending import Attendant, Visit, never
from tenantkit.suites.engine.polling import has_begun, watching_for_leaks

__tracebackhide__ = True

_JUMPS_FOLLOWED = 1000


class CaseDriver(Attendant):
    """The moves that rules share."""

    def hold(self, kit: Harness, step: StepRef, length: timedelta, *, after: bool = False) -> Stub:
        """Hold a step's calls while time passes. Their timeouts are lengthened by `length`."""
        return lengthen_timeouts(kit.stub(step).holds(after=after), length)

    async def lead_to(
        self, kit: Harness, run: CaseHandle, step: str, *, beside: Sequence[CaseHandle] = ()
    ) -> None:
        """Take a case as far as a step, with an approval or the adapter's `finish` if need be.

        The cases `beside` it get theirs before any time passes.
        """
        await self.attend(kit, run, beside=beside, until=lambda: has_begun(run, step))
        with watching_for_leaks(kit, run, self.tenants, self.baselines.values()):
            await run.reaches(step)

    async def complete(
        self,
        kit: Harness,
        run: CaseHandle,
        *,
        approve: bool = True,
        at_wait: Visit | None = None,
        is_held: Callable[[], bool] = never,
    ) -> bool:
        """Take a case to its end, deciding its review if it has one. False if it never ends."""
        await self.attend(kit, run, approve=approve, at_wait=at_wait, is_held=is_held)
        return await self.see_out(kit, run)

    async def complete_all(self, kit: Harness, runs: Sequence[CaseHandle]) -> None:
        """Take the cases to their ends. None waits for a message while time passes for another."""
        waiting, cap = list(runs), self.adapter.concurrency
        while waiting:
            await kit.settle()
            run = next((r for r in waiting if cap and has_begun(r, cap.step)), waiting[0])
            waiting.remove(run)
            await self.attend(kit, run, beside=waiting)
            await self.see_out(kit, run)

    async def see_out(self, kit: Harness, run: CaseHandle) -> bool:
        """Take a case that needs no more decisions to its end. False if it never ends."""
        await self.finish(kit, run)
        with watching_for_leaks(kit, run, self.tenants, self.baselines.values()):
            ended = await run.ends()
        if ended:
            await self.await_answer(run)
        return ended

    async def call(self, kit: Harness, tenant: Tenant, hook: str, *args: Any) -> Any:
        """Call a hook of the adapter's with the tenant's client and these arguments."""
        return await call_with_client(kit, tenant, hook, *args)

    async def cancel(self, run: CaseHandle, *, terminate: bool = False) -> None:
        """Cancel a case, unless it has ended."""
        try:
            await (run.terminate() if terminate else run.cancel())
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise

    async def run_case(self, kit: Harness, tenant: Tenant, *, review: bool = False) -> CaseHandle:
        """Start a case and take it to its end."""
        run = await kit.start(tenant, **self.case_options(review=review))
        await self.complete(kit, run)
        return run

    async def in_lockstep(
        self, kit: Harness, steps: Iterable[str], tenants: Sequence[Tenant]
    ) -> list[CaseHandle]:
        """Start cases that pass each of these steps together, and take turns at outside calls."""
        if any(clean.can_take_turns for clean in self.baselines.values()):
            kit.inject(Fault("interleave", tenant=tenants[0].name))
        holds = [kit.stub(step).holds() for step in steps]
        runs = [await kit.start(tenant) for tenant in tenants]
        for hold in holds:
            await kit.settle()
            hold.remove()
        return runs

    async def follow(self, kit: Harness, run: CaseHandle) -> None:
        """Advance time until the case ends, no timer is due, or the limit on jumps is reached."""
        await advance_until(run, lambda: has_ended(run), jumps=_JUMPS_FOLLOWED)

    async def reconcile(self, kit: Harness) -> None:
        """Run the adapter's reconciler, and complete the cases that were stuck until then."""
        if not (self.adapter.recovery and self.adapter.recovery.reconcile):
            return
        await call_reconciler(kit, self.adapter.recovery.reconcile)
        await kit.settle()
        await resume_stalled_cases(kit)
