"""The residency suite."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import uuid
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta

from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.checks.evidence import Evidence
from tenantkit.checks.residency.check import UNSERVED_REGION, check_residency
from tenantkit.checks.review.check import REVIEWS, check_reviews
from tenantkit.checks.steps import ending
from tenantkit.model.errors import PROGRAMMING_ERRORS
from tenantkit.model.fault import Fault
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict, worst_status
from tenantkit.runtime.controls.disturbances import end_crashes_with_faults
from tenantkit.suites.engine.conclusion import FAULTS, TWO_TENANTS
from tenantkit.suites.engine.lab import Lab, RuleEnded
from tenantkit.suites.engine.ledger import Keep
from tenantkit.suites.engine.probes import fire_each, run_or_be_refused
from tenantkit.suites.engine.sizes import SIZES, values_of, violations_at
from tenantkit.suites.engine.suite import Suite, rule
from tenantkit.suites.residency import endpoints

_OUTAGE = timedelta(hours=1)
_MOST_ATTEMPTS_TO_SIT_OUT = 20
_TO_A_REGION = Evidence(
    "calls to a region",
    "residency/no-evidence",
    "destinations are declared, but no activity called one that has a region",
    "correct their patterns, and leave the activities that call them unstubbed",
)
_IN_A_REGION = Evidence(
    "tasks in a region",
    "residency/no-evidence",
    "all the work ran on queues that `anywhere` lists, so none could be out of region",
    "narrow the globs of `anywhere`",
)


class ResidencySuite(Suite):
    """A tenant's work stays in its region on every path, even when the region is in trouble."""

    needs = ("regions",)
    _topic = "residency"

    @rule(sees=[_IN_A_REGION, TWO_TENANTS])
    async def test_ordinary_cases_stay_in_region(self, lab: Lab) -> None:
        """Every tenant runs two cases, so that long-lived workflows get used again. Then
        continue-as-new is suggested, and with destinations a case has a large input.

        A failure names a step that was sent to another region's queue or endpoint. Derive that
        from the tenant, or leave task_queue unset so that it is inherited.
        """
        async with lab.scenario("residency") as kit:
            for tenant in lab.tenants * 2:
                await lab.run_case(kit, tenant)
        await _probe(lab, "with continue-as-new suggested", _with_suggestions)
        if _has_regional_destinations(lab):
            lab.evidence.append(_TO_A_REGION)
            await _probe(lab, "with a large input", endpoints.with_a_large_input)

    @rule("sizes", sees=[SIZES])
    async def test_every_size_stays_in_region(self, lab: Lab) -> None:
        """In each region each of the adapter's `sizes` is tried at zero, around each number in
        the platform's code, and at its largest.

        A failure is a branch for large requests that uses a default queue or endpoint.
        """

        def judge(trace: Trace) -> Verdict:
            return check_residency(trace, lab.policy.with_regions(trace.queues))

        for size in self.adapter.sizes:
            values = await values_of(lab, size, "residency")
            for tenant in _one_per_region(lab):
                await violations_at(lab, tenant, size, values, judge, review=False)

    @rule("reviews", "decide", sees=[_IN_A_REGION, REVIEWS])
    async def test_reviews_and_escalations_stay_in_region(self, lab: Lab) -> None:
        """In each region one review is approved, one is denied, and one is left to escalate.

        A failure is most often a rarely used step that kept a default task_queue.
        """
        deadline = self.adapter.reviews and self.adapter.reviews.deadline
        async with lab.scenario("residency") as kit:
            for tenant in _one_per_region(lab):
                for approve in (True, False):
                    run = await kit.start(tenant, **lab.case_options(review=True))
                    await lab.complete(kit, run, approve=approve)
                await (await kit.start(tenant, **lab.case_options(review=True))).reaches_review()
            if deadline:
                await kit.advance(deadline * 10)
        lab.topics.add("review")
        lab.add(Verdict("residency", examined=check_reviews(kit.trace, lab.policy).examined))
        await lab.baseline(lab.tenants[0], review=True)

    @rule(sees=[_IN_A_REGION, FAULTS])
    async def test_retries_and_compensation_stay_in_region(self, lab: Lab) -> None:
        """In each region each step fails until its retries run out. With destinations, each
        step also fails just once, and so does each call to the region's endpoints.

        A failure is a fallback to another region, or a compensation on a default queue. Fail
        the case instead, or fall back within the region.
        """
        faults = []
        for tenant in _one_per_region(lab):
            baseline = await lab.baseline(tenant)
            for step in baseline.steps:
                allowed = baseline.attempts_allowed.get(step, _MOST_ATTEMPTS_TO_SIT_OUT + 1)
                # Back-off cannot be waited out on real time, or if it never ends.
                is_brief = lab.skips_time and allowed <= _MOST_ATTEMPTS_TO_SIT_OUT
                fault = Fault("fail" if is_brief else "fail-for-good", step, attempt=None)
                faults.append(dataclasses.replace(fault, tenant=tenant.name))

        async def fail_in_turn(left: Sequence[Fault]) -> None:
            async with lab.scenario("residency") as kit:
                for fault in left:
                    kit.inject(fault)
                    await lab.run_case(kit, next(t for t in lab.tenants if t.name == fault.tenant))

        await fire_each(lab, faults, fail_in_turn)
        if _has_regional_destinations(lab):
            await _probe(lab, "with each step retried", endpoints.with_each_step_retried)
            await _probe(lab, "with the region's endpoints down", endpoints.with_endpoints_down)

    @rule(sees=[_IN_A_REGION])
    async def test_cancellation_stays_in_region(self, lab: Lab) -> None:
        """In each region a case is cancelled during its last step, with the most to undo.

        A failure is a clean-up step that kept a default task_queue.
        """
        last = {tenant: (await lab.baseline(tenant)).steps[-1] for tenant in _one_per_region(lab)}
        async with lab.scenario("residency") as kit:
            for tenant, step in last.items():
                hold = kit.stub(step, tenant=tenant).holds()
                run = await kit.start(tenant)
                await lab.lead_to(kit, run, step)
                await lab.cancel(run)
                await kit.settle()
                hold.remove()
                await run.ends()

    @rule(sees=[_IN_A_REGION, FAULTS])
    async def test_an_outage_moves_no_work(self, lab: Lab) -> None:
        """Each of a region's queues, and then the whole region, has no worker for an hour.

        A failure is a failover across the border. Let the work wait, or fail it.
        """
        for tenant in _one_per_region(lab):
            baseline = await lab.baseline(tenant)
            used = dict.fromkeys(call.task_queue for call in baseline.uses)
            queues = [q for q in used if not lab.policy.is_anywhere(q)]
            outages = [{"task_queue": queue} for queue in queues]
            # If the region has no worker, these queues are in another, and the check fails.
            if not queues or tenant.region in _regions_served(lab, baseline.trace):
                outages.append({"region": str(tenant.region)})
            async with lab.scenario("residency", restartable=True) as kit:
                for outage in outages:
                    # Some platforms need a worker in order to start a case at all.
                    hold = kit.stub(baseline.steps[0], tenant=tenant).holds()
                    run = await kit.start(tenant)
                    await run.reaches(baseline.steps[0])
                    await kit.stop_workers(**outage)
                    hold.remove()
                    await kit.advance(_OUTAGE)
                    if outage is outages[-1]:
                        end_crashes_with_faults(kit)
                    await kit.start_workers()
                    await lab.complete(kit, run)

    @rule(sees=[_IN_A_REGION])
    async def test_an_unknown_region_is_refused(self, lab: Lab) -> None:
        """A new tenant is given a region that the platform does not serve, and then one it does.

        A failure means that it ran in some default region. Refuse an unknown region before the
        case starts.
        """
        region = _one_per_region(lab)[0].region
        refusal = None
        with lab.apart(Keep.EVERYTHING, edit=_as_stranded) as own, contextlib.suppress(RuleEnded):
            refusal = await _why_unserved(own, _newcomer(lab, UNSERVED_REGION))
        if worst_status(lab.verdicts) != "held":
            return
        notes = (f"the unknown region was refused: {refusal}",) if refusal else ()
        lab.add(Verdict("residency", (), {"unknown regions": 1}, notes))
        # A platform that serves no new tenant at all has not shown that it looks at the region.
        if refusal := await _why_unserved(lab, _newcomer(lab, region)):
            lab.inconclusive(
                "residency/refusal-unproven",
                f"a new tenant is not served even in {region}: {refusal}",
            )


def _has_regional_destinations(lab: Lab) -> bool:
    return any(one.region for trace in lab.traces for one in trace.destinations)


async def _probe(
    lab: Lab, when: str, work: Callable[[Sequence[Tenant], Lab], Awaitable[None]]
) -> None:
    await lab.probe("residency", when, functools.partial(work, _one_per_region(lab)))


async def _with_suggestions(tenants: Sequence[Tenant], lab: Lab) -> None:
    if not (await lab.baseline(tenants[0])).asks:
        return
    with lab.off_the_graph():
        async with lab.scenario("residency") as kit:
            kit.inject(Fault("suggest-continue", nth=None))
            for tenant in tenants:
                await run_or_be_refused(lab, kit, tenant)


async def _why_unserved(lab: Lab, newcomer: Tenant) -> str | None:
    """How the platform's settings, its start or its workflow refuse this tenant, if they do."""
    try:
        async with lab.scenario("residency", tenants=[*lab.tenants, newcomer]) as kit:
            await lab.run_case(kit, lab.tenants[0])
            run = await answer_or_refusal(kit.start(newcomer))
            if not isinstance(run, Exception):
                await lab.complete(kit, run)
    except (*PROGRAMMING_ERRORS, RuleEnded):
        raise
    except Exception as error:
        return lab.quote(error)
    case = kit.trace.cases[-1]
    return None if case.status == "completed" else ending(case)


def _as_stranded(verdict: Verdict) -> Verdict:
    """On a queue that is named after its region, the case goes nowhere, and so nothing leaks."""
    findings = (
        dataclasses.replace(
            finding,
            code="residency/unknown-region-accepted",
            message=f"a tenant of an unserved region is accepted, and waits: {finding.message}",
            severity="warning",
            likely="if such a tenant can be set up, refuse its cases before they start",
        )
        if finding.code == "hang/unpolled-queue"
        else finding
        for finding in verdict.findings
    )
    return dataclasses.replace(verdict, findings=tuple(findings))


def _regions_served(lab: Lab, trace: Trace) -> set[str | None]:
    policy = lab.policy.with_regions(trace.queues)
    return {policy.region(queue.namespace, queue.name) for queue in trace.queues}


def _one_per_region(lab: Lab) -> list[Tenant]:
    return list({t.region: t for t in reversed(lab.tenants) if t.region}.values())[::-1]


def _newcomer(lab: Lab, region: str | None) -> Tenant:
    model = _one_per_region(lab)[0]
    highest = max((i for t in lab.tenants for i in t.ids if isinstance(i, int)), default=0)
    ids = [highest + 1 + n if isinstance(i, int) else _other_id(i) for n, i in enumerate(model.ids)]
    namespace = model.namespace and _other(model.namespace)
    return dataclasses.replace(
        model,
        name=_other(model.name),
        ids=ids,
        region=region,
        namespace=namespace,
        cap_group=None,
    )


def _other_id(old: str | uuid.UUID) -> str | uuid.UUID:
    new = _other(str(old))
    return uuid.UUID(new) if isinstance(old, uuid.UUID) else new


def _other(name: str) -> str:
    """A new name of the same form, since a platform may insist on a UUID."""
    try:
        return str(uuid.uuid5(uuid.UUID(name), "newcomer"))
    except ValueError:
        return f"{name}x"
