"""The concurrency-cap suite."""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError

from tenantkit.adapter import Concurrency, StepRef
from tenantkit.checks.concurrency import CAP_REACHED, check_admitted_finish
from tenantkit.checks.evidence import Evidence
from tenantkit.model.tenant import Tenant
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.sdk.definitions import step_name
from tenantkit.suites.base import Suite, rule
from tenantkit.suites.conclusion import Survey
from tenantkit.suites.lab import Lab, RuleEnded
from tenantkit.suites.permits import POLLS, cap_groups, fill, outlast_leases

_OVER = 2
_ADMITTED = Evidence("admitted cases", CAP_REACHED.code, "no case got a permit", CAP_REACHED.likely)


class ConcurrencySuite(Suite):
    """Cases are held inside the capped step, so that they can be counted."""

    needs = ("concurrency",)
    _topic = "concurrency"

    def _survey(self) -> Survey:
        return _overfill

    @property
    def _cap(self) -> Concurrency:
        assert self.adapter.concurrency is not None
        return self.adapter.concurrency

    @rule(sees=[CAP_REACHED, _ADMITTED])
    async def test_the_cap_is_reached_and_never_passed(self, lab: Lab) -> None:
        """More cases than the cap allows ask for a permit at the same moment, and those that get
        one must complete.

        A failure is an off-by-one, an await between counting the permits and taking one, or a
        case that needs a second permit while it keeps its first.
        """
        group = cap_groups(lab)[0]
        steps = (await lab.baseline(group[0])).steps
        earlier = itertools.takewhile(lambda step: step != step_name(self._cap.step), steps)
        async with _scenario(lab) as kit:
            hold = kit.stub(self._cap.step).holds()
            gates = [kit.stub(step).holds() for step in earlier]
            runs = await fill(kit, group, _OVER)
            for gate in gates:
                await kit.settle()
                gate.remove()
            await self._count(kit)
            hold.remove()
            await lab.complete_all(kit, runs)
        lab.add(check_admitted_finish(kit.trace, lab.policy))

    @rule(sees=[CAP_REACHED])
    async def test_a_release_frees_one_permit(self, lab: Lab) -> None:
        """With the cap full, another tenant's case of the same key runs, and then one holder goes
        on. Exactly one more case must get in.

        A failure means that a release is missed, is made twice, or has a key that lacks the case
        or the tenant.
        """
        group, *others = cap_groups(lab)
        step, uses = self._cap.step, (await lab.baseline(group[0])).uses
        case_length = uses[-1].started - uses[0].started
        async with _scenario(lab) as kit:
            gate = kit.stub(step, tenant=group[0]).holds()
            first = await kit.start(group[0])
            await first.reaches(step)
            for tenant in group:
                kit.stub(step, tenant=tenant, when=lambda *_: not _is_step_of(first)).holds()
            holders = [first, *await fill(kit, group, -1)]
            await self._admit(kit)
            for other in others[:1]:
                neighbour = await kit.start(other[0], holders[-1].case.key)
                await self._admit(kit)
                await lab.finish(kit, neighbour)
            newcomers: list[CaseHandle] = []

            async def any_gets_in() -> bool:
                await kit.settle()
                newcomers.extend(await fill(kit, group, _OVER - (group[0].max_concurrent or 0)))
                await self._admit(kit)
                return any(run.calls(step) for run in newcomers)

            await any_gets_in()
            gate.remove()
            # The other holders' leases are running, so time moves little further than it must.
            pause = timedelta(seconds=1)
            while not (handed_on := await any_gets_in()) and pause < case_length:
                await kit.advance(pause)
                pause *= 2
            if not handed_on:
                await lab.complete(kit, first)
                await any_gets_in()
            await kit.checkpoint()

    @rule(sees=[CAP_REACHED])
    async def test_permits_return_after_failure(self, lab: Lab) -> None:
        """Cases fail in the capped step and in each later one, and a full set must then get in.

        A failure means that the permit is not released on the error path.
        """

        async def fail(kit: Harness, group: Sequence[Tenant]) -> None:
            async def failing_at(step: StepRef) -> CaseHandle:
                error = ApplicationError("failed by tenantkit", non_retryable=True)
                failing = kit.stub(step).raises(error)
                run = await kit.start(group[0])
                await lab.complete(kit, run)
                failing.remove()
                return run

            # What also runs before or after that failure may be what gives the permit back.
            spared = (await failing_at(self._cap.step)).path
            for step in steps:
                if step not in spared:
                    await failing_at(step)

        steps = (await lab.baseline(cap_groups(lab)[0][0])).steps
        await self._refill_after(lab, fail)

    @rule(sees=[CAP_REACHED])
    async def test_permits_return_after_cancellation(self, lab: Lab) -> None:
        """A full set of cases is cancelled in the capped step, and a new set must all get in.

        In Python a cancellation is not an `Exception`: release in `finally`, or catch it too.
        """

        async def cancel(kit: Harness, group: Sequence[Tenant]) -> None:
            hold = kit.stub(self._cap.step).holds()
            runs = await fill(kit, group)
            await self._admit(kit)
            for run in runs:
                await run.cancel()
            await kit.settle()
            hold.remove()
            for run in runs:
                await run.ends()

        await self._refill_after(lab, cancel)

    @rule(sees=[CAP_REACHED])
    async def test_permits_return_after_termination(self, lab: Lab) -> None:
        """A full set of cases is terminated, and after `reclaim_after` a new set must all get in.

        A terminated run cannot clean up, so whatever hands out permits must take them back.
        """

        async def terminate(kit: Harness, group: Sequence[Tenant]) -> None:
            hold = kit.stub(self._cap.step).holds()
            runs = await fill(kit, group)
            await self._admit(kit)
            # Some platforms look for dead holders only while somebody waits. Polling does that.
            waiters = 0 if self._cap.admit_within else 1
            waiter = await fill(kit, group[:1], waiters - (group[0].max_concurrent or 0))
            await kit.settle()
            for run in runs:
                await run.terminate()
            hold.remove()
            await outlast_leases(kit, self._cap)
            await lab.complete_all(kit, [run for run in waiter if run.calls(self._cap.step)])

        await self._refill_after(lab, terminate)

    @rule("tenants", sees=[CAP_REACHED])
    async def test_a_burst_does_not_hold_up_another_tenant(self, lab: Lab) -> None:
        """One tenant has more cases than its cap, and every other must still reach its own.

        A failure means that the cap's key, or its workflow's id, lacks the tenant.
        """
        first, *others = cap_groups(lab)
        if not others:
            lab.lacks(
                "concurrency/one-cap",
                "all tenants with max_concurrent share one cap",
                "add a tenant that has a cap of its own",
            )
            raise RuleEnded
        async with _scenario(lab) as kit:
            hold = kit.stub(self._cap.step).holds()
            runs = await fill(kit, first, _OVER)
            await kit.settle()
            for group in others:
                runs += await fill(kit, group)
            await self._count(kit)
            hold.remove()
            await lab.complete_all(kit, runs)

    async def _refill_after(
        self, lab: Lab, upset: Callable[[Harness, Sequence[Tenant]], Awaitable[None]]
    ) -> None:
        group = cap_groups(lab)[0]
        async with _scenario(lab) as kit:
            await upset(kit, group)
            await lab.reconcile(kit)
            kit.stub(self._cap.step).holds()
            await fill(kit, group)
            await self._count(kit)

    async def _admit(self, kit: Harness) -> None:
        await kit.advance(self._cap.admit_within)

    async def _count(self, kit: Harness) -> None:
        await self._admit(kit)
        await kit.checkpoint()


def _scenario(lab: Lab) -> AbstractAsyncContextManager[Harness]:
    """Cases are still held as it ends, and a reconciler would disturb them."""
    return lab.scenario("concurrency", max_attempts=POLLS, reconciles=False)


async def _overfill(lab: Lab) -> None:
    assert lab.adapter.concurrency is not None
    async with _scenario(lab) as kit:
        hold = kit.stub(lab.adapter.concurrency.step).holds()
        runs = await fill(kit, cap_groups(lab)[0], _OVER)
        await kit.settle()
        hold.remove()
        await lab.complete_all(kit, runs)


def _is_step_of(run: CaseHandle) -> bool:
    """Whether the activity that is running belongs to this case."""
    info = activity.info()
    use = (info.workflow_run_id, info.activity_id)
    return any((call.run_id, call.step_id) == use for call in run.calls())
