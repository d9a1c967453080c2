"""The suspension suite. It uses the public API alone, so it is a model for a suite of your own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Collection
from datetime import timedelta

from tenantkit import (
    Call,
    CaseHandle,
    Evidence,
    Finding,
    Harness,
    Place,
    RuleContext,
    Suite,
    Tenant,
    TenantkitError,
    Verdict,
    rule,
)

_SLIPS = (AttributeError, ImportError, NameError, TypeError, TenantkitError)
_WORK = Evidence(
    "steps to stop",
    "suspension/no-evidence",
    "no case had any of `suspension.stops` still ahead of it",
    "those are not the activities that run, or a case has only one and waits for nothing",
)


class SuspensionSuite(Suite):
    """A suspended tenant starts no paid or outside work, and other tenants go on."""

    needs = ("suspension", "suspend")

    @rule(sees=[_WORK])
    async def test_open_cases_start_no_more_work(self, lab: RuleContext) -> None:
        """The tenant is suspended just after each piece of work, while a review is open, and
        between two messages.

        A failure means that the tenant's state is read once, as the case starts. Read it again
        before each paid or outside step.
        """
        tenant = lab.tenants[0]
        work = await _work_of(lab, tenant)
        for step in dict.fromkeys(work[:-1]):
            async with lab.scenario(when=(when := f"suspended just after {step}")) as kit:
                hold = lab.hold(kit, step, _within(lab), after=True)
                run = await kit.start(tenant)
                await lab.lead_to(kit, run, step)
                begun = await _suspend(lab, kit, tenant)
                hold.remove()
                await lab.follow(kit, run)
                lab.add(_nothing_new(kit, tenant, begun, len(work) - len(begun)), when=when)
        if lab.adapter.reviews and lab.has("decide"):
            work_in_all = await _work_of(lab, tenant, review=True)
            async with lab.scenario(when=(when := "suspended during its review")) as kit:
                run = await kit.start(tenant, **lab.adapter.reviews.options)
                await run.reaches_review()
                begun = await _suspend(lab, kit, tenant)
                await run.decide(True)
                await lab.follow(kit, run)
                lab.add(_nothing_new(kit, tenant, begun, len(work_in_all) - len(begun)), when=when)
        if lab.has("send_turn"):
            async with lab.scenario(when=(when := "suspended between two messages")) as kit:
                run = await lab.run_case(kit, tenant)
                begun = await _suspend(lab, kit, tenant)
                await _may_be_refused(lab.call(kit, tenant, "send_turn", run.case, "turn-001"))
                await kit.advance(timedelta(seconds=1))
                lab.add(_nothing_new(kit, tenant, begun, len(work)), when=when)

    @rule(sees=[_WORK])
    async def test_new_cases_are_refused(self, lab: RuleContext) -> None:
        """A tenant is suspended before its first case, and after it. It then starts another.

        A failure means that the tenant's state is cached, or is not read as a case starts.
        """
        tenant = lab.tenants[0]
        work = await _work_of(lab, tenant)
        for earlier in (0, 1):
            async with lab.scenario() as kit:
                for _ in range(earlier):
                    await lab.run_case(kit, tenant)
                begun = await _suspend(lab, kit, tenant)
                if isinstance(run := await _may_be_refused(kit.start(tenant)), CaseHandle):
                    await lab.follow(kit, run)
                lab.add(_nothing_new(kit, tenant, begun, len(work)), when="a new case")

    @rule("tenants", sees=[_WORK])
    async def test_other_tenants_go_on(self, lab: RuleContext) -> None:
        """One tenant is suspended. Each other tenant has a case open, and then starts another.

        A failure means that the suspension's key lacks the tenant, or matches by prefix.
        """
        suspended, *others = lab.tenants
        usual = {other: await _work_of(lab, other) for other in others}
        async with lab.scenario() as kit:
            await lab.run_case(kit, suspended)
            holds = [
                lab.hold(kit, step, _within(lab), after=True)
                for step in {work[0] for work in usual.values() if work}
            ]
            runs = [await kit.start(other) for other in others]
            await _suspend(lab, kit, suspended)
            for hold in holds:
                hold.remove()
            await lab.complete_all(kit, runs)
            for other, run in zip(others, runs, strict=True):
                calls = run.calls()
                if isinstance(later := await _may_be_refused(kit.start(other)), CaseHandle):
                    await lab.complete(kit, later)
                    calls += later.calls()
                lab.add(_all_done(other, usual[other] * 2, _stopped_steps(kit, calls)))


def _within(lab: RuleContext) -> timedelta:
    assert lab.adapter.suspension is not None
    return lab.adapter.suspension.within


def _stopped_steps(kit: Harness, calls: Collection[Call]) -> list[Call]:
    """Those of these calls that a suspension forbids. One that failed may have been refused."""
    assert kit.adapter.suspension is not None
    names = {call.name for step in kit.adapter.suspension.stops for call in kit.calls(step)}
    return [call for call in calls if call.name in names and call.status == "completed"]


async def _work_of(lab: RuleContext, tenant: Tenant, *, review: bool = False) -> list[str]:
    await lab.clean_run(tenant, review=review)
    async with lab.scenario() as kit:
        run = await lab.run_case(kit, tenant, review=review)
        return [call.name for call in _stopped_steps(kit, run.calls())]


async def _suspend(lab: RuleContext, kit: Harness, tenant: Tenant) -> set[tuple[str, str]]:
    """Suspend the tenant. Returns the work that started before the suspension had to hold."""
    suspension = kit.adapter.suspension
    assert suspension is not None
    await kit.settle()
    await lab.call(kit, tenant, "suspend", tenant)
    await kit.advance(suspension.within)
    calls = (call for step in suspension.stops for call in kit.calls(step, tenant=tenant))
    return {(call.run_id, call.step_id) for call in calls}


async def _may_be_refused(request: Awaitable[object]) -> object:
    try:
        return await request
    except _SLIPS:
        raise
    except Exception as refusal:
        return refusal


def _nothing_new(
    kit: Harness, tenant: Tenant, begun: Collection[tuple[str, str]], ahead: int
) -> Verdict:
    calls = _stopped_steps(kit, kit.calls(tenant=tenant))
    findings = [
        Finding(
            "suspension/work-continued",
            f"{call.name} began for {tenant.name} after it was suspended",
            places=(Place("found", call.workflow_id, call.run_id, None, call.name),),
            step=call.name,
            tenant=tenant.name,
        )
        for call in calls
        if (call.run_id, call.step_id) not in begun
    ]
    return Verdict("suspension", tuple(findings[:1]), {"steps to stop": max(ahead, 0)})


def _all_done(tenant: Tenant, usual: list[str], done: list[Call]) -> Verdict:
    missing = Counter(usual) - Counter(call.name for call in done)
    findings = [
        Finding(
            "suspension/others-stopped",
            f"{step} did not run for {tenant.name}, once another tenant was suspended",
            likely="a flag that all tenants share, or a match on the start of the tenant's id",
            step=step,
            tenant=tenant.name,
        )
        for step in missing
    ]
    return Verdict("suspension", tuple(findings[:1]), {"steps to stop": len(usual)})
