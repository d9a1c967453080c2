"""The isolation suite."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence

from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.checks.comparison import OUTCOMES
from tenantkit.checks.isolation.access import REQUESTS
from tenantkit.model.fault import Fault
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.runtime.controls.platform import start_headers
from tenantkit.runtime.controls.stores import examine_statements, take_inventory
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.conclusion import FAULTS, TWO_TENANTS, Survey
from tenantkit.suites.engine.lab import Lab, NotChecked
from tenantkit.suites.engine.probes import fire_each
from tenantkit.suites.engine.references import compare_with_alone
from tenantkit.suites.engine.suite import Suite, rule
from tenantkit.suites.isolation import hops
from tenantkit.suites.isolation.cross_tenant import try_entry_points
from tenantkit.suites.isolation.logins import judge_logins


class IsolationSuite(Suite):
    """Tenants use the same business keys on the same workers, and must never meet."""

    needs = ("tenants",)
    _topic = "isolation"

    def _survey(self) -> Survey:
        return lambda lab: lab.baseline(lab.tenants[0], review=lab.can_review)

    @rule(sees=[TWO_TENANTS])
    async def test_no_leak_one_after_another(self, lab: Lab) -> None:
        """Tenants run the same key in turn, in both orders, on workers that are reused. If they
        store anything, two of them then run different keys.

        A failure means that something outlives a case. Put the tenant into each cache key and
        workflow id, and set thread-local state at the start of every activity.
        """
        for tenants in (lab.tenants, lab.tenants[::-1]):
            async with lab.scenario("isolation", when=_order(tenants)) as kit:
                examine_statements(kit)
                for tenant in tenants:
                    await lab.run_case(kit, tenant)
                    if tenants is lab.tenants:  # One order shows what a case does to others' rows.
                        await take_inventory(kit, f"after {tenant.name}")
        if any(call.write for call in kit.trace.outside_calls):
            await _with_different_keys(lab)
        await judge_logins(lab)
        for short, long in itertools.permutations(lab.tenants, 2):
            if re.fullmatch(rf"{re.escape(short.name)}[\W_].+", long.name):
                work = functools.partial(_with_keys_that_join_alike, short, long)
                await lab.probe("isolation", "with keys that join alike", work)

    @rule(sees=[TWO_TENANTS])
    async def test_no_leak_at_once(self, lab: Lab) -> None:
        """Tenants run the same key together, step by step and call by call, in both orders.

        A failure means state that runs share. Keep it on the workflow instance or in the
        activity's arguments, not in a module or a class.
        """
        clean = await lab.baseline(lab.tenants[0])
        for tenants in (lab.tenants, lab.tenants[::-1]):
            turns = f", with kit.inject({Fault('interleave', tenant=tenants[0].name)})"
            when = _order(tenants) + (turns if clean.can_take_turns else "")
            async with lab.scenario("isolation", when=when) as kit:
                examine_statements(kit)
                await lab.complete_all(kit, await lab.in_lockstep(kit, clean.steps, tenants))
        await judge_logins(lab)

    @rule(sees=[FAULTS])
    async def test_no_leak_when_a_step_fails(self, lab: Lab) -> None:
        """Each step fails permanently for one tenant, after another tenant has been through it.

        A failure means that an error path reports someone else's data. Build errors and log
        lines from the case's own arguments only.
        """
        first, second = lab.tenants[:2]
        steps = (await lab.baseline(second)).steps

        async def fail_in_turn(faults: Sequence[Fault]) -> None:
            async with lab.scenario("isolation") as kit:
                for fault in faults:
                    await lab.run_case(kit, first)
                    kit.inject(fault)
                    await lab.run_case(kit, second)
                # Where steps carry only ids, its canary shows only once a case has gone through.
                await lab.run_case(kit, second)

        faults = [Fault("fail-for-good", step, tenant=second.name) for step in steps]
        await fire_each(lab, faults, fail_in_turn)
        await judge_logins(lab)

    @rule("tenant_of", sees=[TWO_TENANTS])
    async def test_identity_survives_every_hop(self, lab: Lab) -> None:
        """Every step is retried once, and identities are followed through children, updates and
        a suggested continue-as-new. Each kind of client call goes through the interceptors, and
        the case's messages are sent under another tenant's header.

        A failure means that a hop drops or swaps the tenant. Make the propagating interceptor
        cover that kind of call.
        """
        if not lab.policy.locators:
            raise NotChecked("`tenant_of` names only columns, which no hop carries")
        steps = {t.name: (await lab.baseline(t)).retried_steps for t in lab.tenants[:2]}
        faults = [Fault("fail", step, tenant=name) for name in steps for step in steps[name]]

        async def retry(faults: Sequence[Fault], kit: Harness) -> None:
            for review, tenant in itertools.product(lab.review_choices, lab.tenants[:2]):
                kit.inject(*(fault for fault in faults if fault.tenant == tenant.name))
                await lab.run_case(kit, tenant, review=review)

        async def retry_the_rest(faults: Sequence[Fault]) -> None:
            async with lab.scenario("isolation") as kit:
                await retry(faults, kit)

        async with lab.scenario("isolation") as kit:
            await retry(faults, kit)
            await hops.with_each_kind_of_call(lab, kit)
        await fire_each(lab, faults, retry_the_rest)
        await judge_logins(lab)
        lab.add(_hops_taken(kit.trace))
        await hops.when_told_to_continue(lab)
        if headers := start_headers(kit, lab.tenants[1]):
            await hops.under_another_header(lab, headers)

    @rule(sees=[OUTCOMES])
    async def test_outcome_beside_others_equals_outcome_alone(self, lab: Lab) -> None:
        """Each tenant's result and effects, among others, are those that it gets alone.

        A failure means that tenants share a key. Put the tenant into each idempotency key. What
        differs from run to run with no other tenant there is left out.
        """
        for tenant in lab.tenants:
            await lab.baseline(tenant)
        async with lab.scenario("isolation", compares=False) as kit:
            for tenant in lab.tenants:
                await lab.run_case(kit, tenant)
        for tenant in lab.tenants:
            verdict = await compare_with_alone(
                lab,
                kit.trace,
                tenant,
                code="isolation/interference",
                when="beside other tenants",
                likely="an idempotency or cache key that lacks the tenant",
            )
            lab.add(verdict)

    @rule("act_as", sees=[REQUESTS, OUTCOMES])
    async def test_requests_across_tenants_reveal_and_change_nothing(self, lab: Lab) -> None:
        """One tenant uses each entry point on another's case: at each step and wait, and after
        its end.

        A failure means that an entry point trusts the id that it is given. Build the workflow
        id from the caller's tenant, or compare the two before acting.
        """
        await try_entry_points(lab)


async def _with_different_keys(lab: Lab) -> None:
    """With equal keys, the second tenant may skip a write as one that has been made."""
    async with lab.scenario("isolation", when="with different keys") as kit:
        examine_statements(kit)
        for number, tenant in enumerate(lab.tenants[:2], 1):
            run = await kit.start(tenant, f"case-{number}", **lab.case_options(review=False))
            await lab.complete(kit, run)


async def _with_keys_that_join_alike(short: Tenant, long: Tenant, lab: Lab) -> None:
    """`acme` with `labs-1` meets `acme-labs` with `1`. Real keys may never look so, so it warns."""
    separator, rest = long.name[len(short.name)], long.name[len(short.name) + 1 :]
    ids = []
    for tenant, key in ((short, f"{rest}{separator}case-1"), (long, "case-1")):
        async with lab.scenario(reconciles=False) as kit:
            if not isinstance(run := await answer_or_refusal(kit.start(tenant, key)), Exception):
                ids.append((tenant.namespace, run.workflow_id))
    if len(ids) == 2 and ids[0] == ids[1]:
        finding = Finding(
            "isolation/id-collision",
            f"{short.name} can reach {long.name}'s workflow id {ids[0][1]!r} by its choice of key",
            severity="warning",
        )
        lab.add(Verdict("isolation", (finding,)))


def _order(tenants: list[Tenant]) -> str:
    return f"in the order {', '.join(tenant.name for tenant in tenants)}"


def _hops_taken(trace: Trace) -> Verdict:
    taken = {
        "children": sum(bool(run.parent_run_id) for run in trace.runs),
        "retries": sum(call.attempt > 1 for call in trace.calls),
        "updates": sum(message.kind == "update" for message in trace.messages),
        "continuations": sum(bool(run.previous_run_id) for run in trace.runs),
    }
    unseen = [hop for hop, count in taken.items() if not count]
    notes = (f"the platform's cases have no {' or '.join(unseen)}",) if unseen else ()
    return Verdict("isolation", (), taken, notes)
