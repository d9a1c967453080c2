"""The budget suite."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from datetime import datetime

from tenantkit.checks.budget.check import PAID_STEPS, check_graceful, check_refills
from tenantkit.checks.comparison import OUTCOMES
from tenantkit.checks.evidence import Evidence
from tenantkit.model.fault import Fault
from tenantkit.model.refs import WorkflowRef
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.controls.records import messages_sent
from tenantkit.runtime.harness import Harness
from tenantkit.suites.budget.costs import Bill, bill_of, budget_scenario
from tenantkit.suites.engine.conclusion import FAULTS, Survey
from tenantkit.suites.engine.lab import Lab, NotChecked, RuleEnded
from tenantkit.suites.engine.probes import fire_each
from tenantkit.suites.engine.references import compare_with_alone
from tenantkit.suites.engine.suite import Suite, rule

_READINGS = Evidence("counter readings", "budget/no-evidence", "spent() was never read")
_REFILLS = Evidence("refills", "budget/no-evidence", "two refills were not seen", least=2)
_MOST_CASES = 40
_TRIES_A_PERIOD = 12


class BudgetSuite(Suite):
    """The suite sets each tenant's `budget` itself, from what it sees a case cost."""

    needs = ("budget", "spent")
    _topic = "budget"

    def _survey(self) -> Survey:
        return _run_out

    @rule(sees=[_READINGS])
    async def test_running_out_at_each_paid_step(self, lab: Lab) -> None:
        """The limit is set one unit short of each paid step in turn.

        An overspend means that this step is checked too late, not at all, or at the same time as a
        parallel one: check and reserve its price in one operation, before it runs. An ungraceful
        stop means that its refusal is not handled.
        """
        bill = await _bill(lab)
        for step, total in zip(bill.steps, bill.running_totals, strict=True):
            await _run_within(lab, bill, max(total - bill.unit, 0), f"one unit short of {step}")

    @rule(sees=[PAID_STEPS, _READINGS])
    async def test_just_under_at_and_over_the_limit(self, lab: Lab) -> None:
        """The limit is one unit less than a case costs, exactly that, and one more.

        A case that costs exactly the limit must run in full: compare with >, not >=. Where costs
        are metered or may overshoot, cases run until the budget stops them.
        """
        bill = await _bill(lab)
        if bill.is_metered or lab.policy.overshoot:
            await _run_until_stopped(lab, bill)
        if bill.is_metered:
            return
        for extra in (-bill.unit, 0, bill.unit):
            limit, when = bill.total + extra, f"limit {bill.total + extra:g}, cost {bill.total:g}"
            trace = await _run_within(lab, bill, limit, when)
            if extra >= 0:
                lab.add(bill.affordable(trace, limit), when=when)

    @rule(sees=[PAID_STEPS, _READINGS])
    async def test_concurrent_cases_do_not_overspend(self, lab: Lab) -> None:
        """Three cases go through their steps together, on a budget for a little more than one.

        A failure is a check that reads the counter before the others have written it. Check and
        reserve in one atomic operation.
        """
        bill = await _bill(lab)
        steps = (await lab.baseline(bill.tenant)).steps
        first = bill.running_totals[0]
        limits = [first, bill.total + first]
        if bill.is_metered:
            limits.append(bill.headroom)
        for limit in limits:
            async with bill.scenario(limit) as kit:
                await lab.complete_all(kit, await lab.in_lockstep(kit, steps, [bill.tenant] * 3))

    @rule(sees=[PAID_STEPS, _READINGS])
    async def test_a_retry_is_charged_once(self, lab: Lab) -> None:
        """Every step's acknowledgement is lost once, on a budget that just covers the case, and
        on one that just fails to.

        A failure means that a charge is made per attempt, or that a retry takes a refused charge
        for a paid one. Give it an idempotency key, and keep its answer.
        """
        bill = await _bill(lab)
        steps = (await lab.baseline(bill.tenant)).retried_steps
        # A provider bills each attempt of a metered call, which could hide a doubled charge.
        unpaid = [step for step in steps if step not in bill.steps] if bill.is_metered else []
        limit = bill.limit_for(2 if bill.is_metered else 1)
        for retried in [steps, unpaid] if unpaid else [steps]:
            async with bill.scenario(limit) as kit:
                kit.inject(*(Fault("lose-ack", step, nth=None) for step in retried))
                await lab.run_case(kit, bill.tenant)
            lab.add(bill.affordable(kit.trace, limit))
        if not bill.is_metered:
            async with bill.scenario(bill.total - bill.unit, "one unit short, with retries") as kit:
                kit.inject(*(Fault("lose-ack", step, nth=None) for step in steps))
                await lab.run_case(kit, bill.tenant)

    @rule(sees=[PAID_STEPS, _READINGS, FAULTS])
    async def test_a_failed_step_is_not_charged(self, lab: Lab) -> None:
        """Each paid step fails permanently, after another tenant has paid under the same key.

        A failure means that its reservation is kept, or that the other tenant's charge goes with
        it. Refund on the failure path, by a key that holds the tenant.
        """
        bill = await _bill(lab)
        faults = [Fault("fail-for-good", step, tenant=bill.tenant.name) for step in bill.steps]

        async def fail_in_turn(left: Sequence[Fault]) -> None:
            async with bill.scenario(bill.limit_for(100)) as kit:
                # What is left after the first scenario may be paid for in a first case alone.
                if not lab.scenarios:
                    await lab.run_case(kit, bill.tenant)
                for number, fault in enumerate(left, 1):
                    key = f"fails-{number}"
                    for other in lab.tenants[1:2]:
                        await lab.complete(kit, await kit.start(other, key))
                    kit.inject(fault)
                    await lab.complete(kit, await kit.start(bill.tenant, key))

        await fail_in_turn(list(dict.fromkeys(faults)))
        await fire_each(lab, faults, fail_in_turn)

    @rule(sees=[PAID_STEPS, _READINGS])
    async def test_the_counter_survives_continue_as_new(self, lab: Lab) -> None:
        """Cases run until the workflow that spent() asks has continued as new, and then until the
        budget is gone.

        A failure means that the counter is not among continue-as-new's arguments.
        """
        bill = await _bill(lab)
        most = self.adapter.budget.rollover_within if self.adapter.budget else 0
        async with bill.scenario(bill.limit_for(most + 1)) as kit:
            await lab.run_case(kit, bill.tenant)
            cases, counters = 1, await _asked_for_spent(kit, bill.tenant)
            while not (has_rolled_over := _has_continued(kit, counters)) and cases < most:
                await lab.run_case(kit, bill.tenant)
                cases += 1
        if not has_rolled_over:
            which = " or ".join(sorted(workflow_id for _, workflow_id in counters))
            lab.inconclusive(
                "budget/no-rollover",
                f"{which}, which spent() asks, never continued as new in {most} cases"
                if counters
                else f"no workflow continued as new within {most} cases",
            )
            return
        if not counters:
            note = "spent() asks no workflow, so any workflow's continue-as-new was counted"
            lab.add(Verdict("budget", notes=(note,)))
        async with bill.scenario(bill.limit_for(cases + 1)) as kit:
            for _ in range(cases + 2):
                await lab.run_case(kit, bill.tenant)
        lab.add(check_graceful(kit.trace))

    @rule("tenants", sees=[PAID_STEPS, _READINGS, OUTCOMES])
    async def test_other_tenants_are_untouched(self, lab: Lab) -> None:
        """One tenant uses up its budget. Another, with just enough, then runs as if alone.

        A failure means that the counter's key, or its workflow's id, lacks the tenant.
        """
        bill, other = await _bill(lab), await _bill(lab, 1)
        limits = {b.tenant.name: b.limit_for(1) for b in (bill, other)}
        async with budget_scenario(lab, limits) as kit:
            for tenant in (bill.tenant, bill.tenant, other.tenant):
                await kit.checkpoint()
                await lab.run_case(kit, tenant)
        # The clean runs have plenty of budget, which may itself make a difference.
        async with budget_scenario(lab, limits) as alone:
            await lab.run_case(alone, other.tenant)
        unchanged = await compare_with_alone(
            lab,
            kit.trace,
            other.tenant,
            code="budget/shared-counter",
            when=f"after {bill.tenant.name} ran out",
            likely="the counter's key, or its workflow's id, lacks the tenant",
            as_set_up=alone.trace,
        )
        lab.add(unchanged, other.affordable(kit.trace, other.limit_for(1)))

    @rule(sees=[_REFILLS])
    async def test_the_budget_is_refilled_on_time(self, lab: Lab) -> None:
        """The budget is used up, and a case is then tried twelve times a period.

        A failure means that a refill never comes, or that two come within one period. Keep the
        period's start with the counter, also across continue-as-new.
        """
        if (period := lab.policy.budget_period) is None:
            raise NotChecked("needs `budget.period`")
        bill = await _bill(lab)
        tenants = lab.changed({bill.tenant.name: {"budget": bill.limit_for(1)}})
        tries: list[tuple[datetime, bool]] = []
        async with lab.scenario(tenants=tenants) as kit:
            await _use_up(lab, kit, bill)
            tries.append((kit.now, False))
            for _ in range(2 * _TRIES_A_PERIOD + 4):
                await kit.advance(period / _TRIES_A_PERIOD)
                if await _use_up(lab, kit, bill):
                    tries.append((kit.now, True))
                tries.append((kit.now, False))
                if sum(is_served for _, is_served in tries) == 2:
                    break
        lab.add(check_refills(bill.tenant.name, period, tries))


async def _bill(lab: Lab, position: int = 0) -> Bill:
    return await bill_of(lab, lab.tenants[position])


async def _run_within(lab: Lab, bill: Bill, limit: float, when: str) -> Trace:
    async with bill.scenario(limit, when) as kit:
        await lab.run_case(kit, bill.tenant)
    lab.add(check_graceful(kit.trace), when=when)
    return kit.trace


async def _cases_served(lab: Lab, kit: Harness, bill: Bill, most: int) -> int:
    """Run cases until one gets no paid work done."""
    for served in range(most):
        calls = (await lab.run_case(kit, bill.tenant)).calls()
        if not any(call.name in bill.steps and call.status == "completed" for call in calls):
            return served
    return most


def _more_than_fit(lab: Lab, bill: Bill) -> int:
    return min(math.ceil((bill.limit_for(1) + lab.policy.overshoot) / bill.total) + 3, _MOST_CASES)


async def _use_up(lab: Lab, kit: Harness, bill: Bill) -> bool:
    """Whether any of the budget was left."""
    most = _more_than_fit(lab, bill)
    if (served := await _cases_served(lab, kit, bill, most)) == most:
        _never_stopped(lab, most)
    return served > 0


async def _run_until_stopped(lab: Lab, bill: Bill) -> None:
    most, limit = _more_than_fit(lab, bill), bill.limit_for(1)
    when = f"cases one after another, with a limit of {limit:g}"
    async with bill.scenario(limit, when) as kit:
        served = await _cases_served(lab, kit, bill, most)
    lab.add(check_graceful(kit.trace), when=when)
    if served == most and not lab.is_violated:
        _never_stopped(lab, most)


def _never_stopped(lab: Lab, cases: int) -> None:
    lab.inconclusive(
        "budget/no-evidence",
        f"{cases} cases did not use up a budget for one",
        "an adapter that ignores tenant.budget, or an `overshoot` far above a case's cost",
    )
    raise RuleEnded


async def _run_out(lab: Lab) -> None:
    bill = await _bill(lab)
    totals = [0.0, *bill.running_totals] if lab.policy.overshoot else bill.running_totals
    for total in totals:
        await _run_within(lab, bill, max(total - bill.unit, 0), "")


async def _asked_for_spent(kit: Harness, tenant: Tenant) -> set[WorkflowRef]:
    """The namespaces and ids of the workflows that the adapter asks for the tenant's counter."""
    await kit.settle()
    before = len(messages_sent(kit))
    await kit.checkpoint()
    sent = messages_sent(kit)[before:]
    asked = (message for message in sent if message.kind in ("query", "update"))
    return {message.workflow for message in asked if message.tenant == tenant.name}


def _has_continued(kit: Harness, counters: Collection[WorkflowRef]) -> bool:
    return any(
        history.events[-1].HasField("workflow_execution_continued_as_new_event_attributes")
        for history in kit.histories
        if history.workflow in counters or not counters
    )
