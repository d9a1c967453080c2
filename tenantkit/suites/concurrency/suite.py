"""The concurrency-cap suite."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Sequence
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError

from tenantkit.checks.concurrency.check import CAP_REACHED
from tenantkit.checks.concurrency.part import Concurrency
from tenantkit.checks.evidence import Evidence
from tenantkit.runtime.controls.disturbances import lengthen_timeouts, narrow_stub
from tenantkit.runtime.controls.records import was_called
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.sdk.definitions import step_name
from tenantkit.suites.concurrency.contention import OVER, contend, counting, rule_out_deadlock
from tenantkit.suites.concurrency.permits import Permits, cap_groups, fill, outlast_leases
from tenantkit.suites.engine.conclusion import Survey
from tenantkit.suites.engine.lab import Lab, RuleEnded
from tenantkit.suites.engine.polling import has_begun
from tenantkit.suites.engine.probes import reach_each
from tenantkit.suites.engine.suite import Suite, rule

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
        group, clean = cap_groups(lab)[0], await rule_out_deadlock(lab)
        lab.add(*await contend(lab, clean))
        if self._cap.admit_within:
            async with counting(lab, clean) as (kit, permits):
                permits.hold()
                await permits.admit(await fill(kit, group, OVER))
                await kit.advance(self._cap.admit_within)  # Those that were refused ask again.

    @rule(sees=[CAP_REACHED])
    async def test_a_release_frees_one_permit(self, lab: Lab) -> None:
        """With the cap full, another tenant's case of the same key runs, and then one holder goes
        on. Exactly one more case must get in.

        A failure means that a release is missed, is made twice, or has a key that lacks the case
        or the tenant.
        """
        group, *others = cap_groups(lab)
        step, clean = self._cap.step, await rule_out_deadlock(lab)
        async with counting(lab, clean) as (kit, permits):
            gate = permits.hold()
            first = await kit.start(group[0])
            await permits.admit([first])
            narrow_stub(gate, lambda *_: _is_step_of(first))
            for tenant in group:
                hold = kit.stub(step, tenant=tenant, when=lambda *_: not _is_step_of(first))
                lengthen_timeouts(hold.holds(), permits.longest_hold)
            holders = [first, *await fill(kit, group, -1)]
            await permits.admit(holders)
            for other in others[:1]:
                neighbour = await kit.start(other[0], holders[-1].case.key)
                await permits.admit([neighbour])
                if lab.awaits_decision(neighbour):
                    await lab.send_decision(kit, neighbour)
                await lab.finish(kit, neighbour)
            newcomers: list[CaseHandle] = []

            async def any_gets_in() -> bool:
                await kit.settle()
                newcomers.extend(await fill(kit, group, OVER - (group[0].max_concurrent or 0)))
                await permits.admit([*holders, *newcomers])
                return any(run.calls(step) for run in newcomers)

            await any_gets_in()
            gate.remove()
            # The other holders' leases are running, so time moves little further than it must.
            pause = timedelta(seconds=1)
            while (
                not (handed_on := await any_gets_in())
                and pause < clean.length
                and not lab.awaits_decision(first)
            ):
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
        group, clean = cap_groups(lab)[0], await rule_out_deadlock(lab)
        capped = str(step_name(self._cap.step))
        # What also runs before or after a failure in the capped step may give the permit back.
        spared: list[str] = []

        async def fail_at_each(steps: Sequence[str]) -> list[str]:
            reached = []
            async with _refilling(lab) as (kit, permits):
                for step in (step for step in steps if step not in spared):
                    error = ApplicationError("failed by tenantkit", non_retryable=True)
                    failing = kit.stub(step).raises(error)
                    runs = await fill(kit, group[:1], 1 - (group[0].max_concurrent or 0))
                    await permits.admit(runs)
                    if admitted := [run for run in runs if has_begun(run, capped)]:
                        await lab.complete_all(kit, admitted)
                        await lab.reconcile(kit)
                    failing.remove()
                    if was_called(failing):
                        reached.append(step)
                    if not admitted:
                        break
                    if step == capped:
                        spared.extend(admitted[0].path)
            if lab.is_violated:
                raise RuleEnded  # With the permits gone, no case can get to the other steps.
            return [*reached, *spared]

        for step in await reach_each([capped, *clean.steps], fail_at_each):
            lab.missed(
                f"no case came to {step} while it was set to fail, so no permit was counted "
                "after a failure there",
                "a path that depends on chance or on an earlier case",
            )

    @rule(sees=[CAP_REACHED])
    async def test_permits_return_after_cancellation(self, lab: Lab) -> None:
        """A full set of cases is cancelled in the capped step, and a new set must all get in.

        In Python a cancellation is not an `Exception`: release in `finally`, or catch it too.
        """
        async with _refilling(lab) as (kit, permits):
            hold = permits.hold()
            runs = await _fill_with_holders(lab, kit, permits, "cancelled")
            for run in runs:
                await lab.cancel(run)
            await kit.settle()
            hold.remove()
            for run in runs:
                await run.ends()

    @rule(sees=[CAP_REACHED])
    async def test_permits_return_after_termination(self, lab: Lab) -> None:
        """A full set of cases is terminated, and after `reclaim_after` a new set must all get in.

        A terminated run cannot clean up, so whatever hands out permits must take them back.
        """
        group = cap_groups(lab)[0]
        async with _refilling(lab) as (kit, permits):
            hold = permits.hold()
            runs = await _fill_with_holders(lab, kit, permits, "terminated")
            # Some platforms look for dead holders only while somebody waits. Polling does that.
            waiters = 0 if self._cap.admit_within else 1
            waiter = await fill(kit, group[:1], waiters - (group[0].max_concurrent or 0))
            await kit.settle()
            for run in runs:
                await lab.cancel(run, terminate=True)
            hold.remove()
            await outlast_leases(kit, self._cap)
            await lab.complete_all(kit, [run for run in waiter if run.calls(self._cap.step)])

    @rule("tenants", sees=[CAP_REACHED])
    async def test_a_burst_does_not_hold_up_another_tenant(self, lab: Lab) -> None:
        """One tenant has more cases than its cap, and every other must still reach its own.

        A failure means that the cap's key, or its workflow's id, lacks the tenant.
        """
        first, *others = cap_groups(lab)
        if not others:
            lab.inconclusive("concurrency/one-cap", "all tenants with max_concurrent share one cap")
            raise RuleEnded
        async with counting(lab, await rule_out_deadlock(lab)) as (kit, permits):
            hold = permits.hold()
            runs = await fill(kit, first, OVER)
            await permits.admit(runs)
            for group in others:
                runs += (own := await fill(kit, group))
                await permits.admit(own)
            await kit.checkpoint()
            hold.remove()
            await lab.complete_all(kit, runs)


@contextlib.asynccontextmanager
async def _refilling(lab: Lab) -> AsyncIterator[tuple[Harness, Permits]]:
    """A scenario after whose body a full set of cases must get in."""
    async with counting(lab, await rule_out_deadlock(lab)) as (kit, permits):
        yield kit, permits
        await lab.reconcile(kit)
        permits.hold()
        await permits.admit(await fill(kit, cap_groups(lab)[0]))
        await kit.checkpoint()


async def _fill_with_holders(
    lab: Lab, kit: Harness, permits: Permits, fate: str
) -> list[CaseHandle]:
    runs = await fill(kit, cap_groups(lab)[0])
    await permits.admit(runs)
    if not any(has_begun(run, permits.cap.step) for run in runs):
        lab.missed(
            f"no case came to {step_name(permits.cap.step)}, so none was {fate} with a permit",
            CAP_REACHED.likely,
        )
    return runs


async def _overfill(lab: Lab) -> None:
    await contend(lab, await lab.baseline(cap_groups(lab)[0][0]))


def _is_step_of(run: CaseHandle) -> bool:
    """Whether the activity that is running belongs to this case."""
    info = activity.info()
    use = (info.workflow_run_id, info.activity_id)
    return any(call.use == use for call in run.calls())
