"""The offboarding suite."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.checks.offboarding.check import SOMETHING_STORED, check_deletion
from tenantkit.checks.offboarding.neighbours import SOMETHING_TO_LOSE
from tenantkit.checks.offboarding.writes import storing_steps
from tenantkit.model.fault import Fault, FaultKind
from tenantkit.model.tenant import Tenant
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.controls.disturbances import disarm_faults
from tenantkit.runtime.controls.interruptions import Crashes
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.workers.stubs import Stub
from tenantkit.suites.engine.lab import Lab, NotChecked
from tenantkit.suites.engine.suite import SweepSuite, rule
from tenantkit.suites.offboarding.moments import OPEN_CASES, delete_at_each_moment
from tenantkit.suites.offboarding.rounds import (
    after_cases,
    beside_open_cases,
    first_round,
    judge_losses,
    judge_open_cases,
)
from tenantkit.suites.offboarding.trial import Trial

__tracebackhide__ = True


class OffboardingSuite(SweepSuite):
    """Nothing of a deleted tenant remains or goes on, and other tenants lose nothing."""

    needs = ("delete_tenant",)
    _topic = "offboarding"

    @rule(sees=[SOMETHING_STORED])
    async def test_nothing_outlives_its_tenant(self, lab: Lab) -> None:
        """Each tenant is deleted after a case. One is also deleted after a review, and after
        a case that failed halfway.

        A failure means that the deletion forgets a table, a folder, a run or a schedule.
        """
        first = await first_round(lab)
        usual = first.usual
        for deletion in first.deletions:
            verdict = check_deletion(first.trace, first.policy, deletion, usual)
            lab.add(verdict, when="deleted after its case")
        clean = await lab.baseline(lab.tenants[0])
        steps, storing = clean.steps, storing_steps(clean.trace)
        # The step after the first that stores, so that the failure has something to undo.
        failing = next((b for a, b in pairwise(steps) if a in storing), steps[-1])

        async def other_paths(lab: Lab, kit: Harness, tenant: Tenant) -> Sequence[Stub]:
            if lab.can_review:
                await lab.run_case(kit, tenant, review=True)
            if failing not in lab.plan.leave_out:
                kit.inject(Fault("fail-for-good", failing))
            if isinstance(run := await answer_or_refusal(kit.start(tenant)), CaseHandle):
                await lab.lead_to(kit, run, failing)
            disarm_faults(kit)
            return ()

        when = "deleted after cases that took other paths"
        await Trial(when, other_paths, usual, may_raise=True).run(lab)

    @rule(sees=[SOMETHING_STORED, OPEN_CASES])
    async def test_a_deletion_in_the_middle_of_a_case(self, lab: Lab) -> None:
        """The tenant is deleted while each step is in flight, and while its case waits. The step
        then does its work.

        A failure means that an open case goes on, or writes its data back. Stop the runs first,
        and have each write check for a tombstone.
        """
        await delete_at_each_moment(lab, (await first_round(lab)).usual)

    @rule(sees=[SOMETHING_STORED])
    async def test_a_deletion_survives_a_crash(self, lab: Lab) -> None:
        """The hook is cut off at each call that it makes, and called again. The workers crash
        before and after each of the deletion's activities.

        A failure means that a second attempt takes a half-done deletion for a complete one. Remove
        the tenant's entry, and any list of its runs and files, last.
        """
        usual = (await first_round(lab)).usual
        crashes = Crashes()
        when = "with delete_tenant cut off at each of its calls, and called again"
        await Trial(when, _whole_case, usual, call=crashes.call, may_raise=True).run(lab)
        lab.add(Verdict("offboarding", examined={"crashes of the hook": crashes.count}))
        steps = [step for step in usual.steps if step not in lab.plan.leave_out]
        if not (crashes.count or steps):
            raise NotChecked("the deletion runs no activity, and calls nothing outside the project")

        async def arm(kind: FaultKind, lab: Lab, kit: Harness, tenant: Tenant) -> Sequence[Stub]:
            await lab.run_case(kit, tenant)
            kit.inject(*(Fault(kind, step) for step in steps))
            return ()

        for kind in ("crash-after", "crash-before") if steps else ():
            when = f"with a {kind} fault at each of the deletion's activities"
            await Trial(when, partial(arm, kind), usual, may_raise=True, restartable=True).run(lab)

    @rule(sees=[SOMETHING_TO_LOSE])
    async def test_other_tenants_lose_nothing(self, lab: Lab) -> None:
        """A tenant is deleted after the others' cases, and while they are open. One of the others
        has a name that begins with the deleted one's.

        A failure means that the deletion matches by prefix, or that a statement lacks the tenant.
        """
        first = await first_round(lab)
        if error := first.deletions[0].error:
            lab.missed("delete_tenant raised an error", "correct the hook", error)
        lab.add(await judge_losses(lab, after_cases, first), when="after their cases")
        if len(first.tenants) > 1:
            played = await beside_open_cases(lab, first.tenants, None)
            losses = await judge_losses(lab, beside_open_cases, played)
            lab.add(losses, when="with their cases open")
            lab.add(await judge_open_cases(lab, first, played))


async def _whole_case(lab: Lab, kit: Harness, tenant: Tenant) -> Sequence[Stub]:
    await lab.run_case(kit, tenant)
    return ()
