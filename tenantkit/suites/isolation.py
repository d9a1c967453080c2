"""The isolation suite."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from tenantkit.checks.access import check_access, check_entry_points
from tenantkit.checks.comparison import check_unchanged
from tenantkit.model.fault import Fault
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.adapters.calling import answer_or_refusal
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.suites.base import Suite, rule
from tenantkit.suites.lab import Lab


class IsolationSuite(Suite):
    """Tenants use the same business keys on the same workers, and must never meet."""

    needs = ("tenants",)

    @rule()
    async def test_no_leak_one_after_another(self, lab: Lab) -> None:
        """Tenants run the same key in turn, in both orders, on workers that are reused.

        A failure means that something outlives a case. Put the tenant into each cache key and
        workflow id, and set thread-local state at the start of every activity.
        """
        for tenants in (lab.tenants, lab.tenants[::-1]):
            async with lab.scenario("isolation", when=_order(tenants)) as kit:
                for tenant in tenants:
                    await lab.run_case(kit, tenant)

    @rule()
    async def test_no_leak_at_once(self, lab: Lab) -> None:
        """Tenants run the same key together, step by step, in both orders.

        A failure means state that runs share. Keep it on the workflow instance or in the
        activity's arguments, not in a module or a class.
        """
        steps = (await lab.baseline(lab.tenants[0])).steps
        for tenants in (lab.tenants, lab.tenants[::-1]):
            async with lab.scenario("isolation", when=_order(tenants)) as kit:
                for run in await lab.in_lockstep(kit, steps, tenants):
                    await lab.complete(kit, run)

    @rule()
    async def test_no_leak_when_a_step_fails(self, lab: Lab) -> None:
        """Each step fails for good for one tenant, after another tenant has been through it.

        A failure means that an error path reports someone else's data. Build errors and log
        lines from the case's own arguments only.
        """
        first, second = lab.tenants[:2]
        steps = (await lab.baseline(second)).steps
        async with lab.scenario("isolation") as kit:
            for step in steps:
                await lab.run_case(kit, first)
                kit.inject(Fault("fail-for-good", step, tenant=second.name))
                await lab.run_case(kit, second)

    @rule("tenant_of")
    async def test_identity_survives_every_hop(self, lab: Lab) -> None:
        """Every step is retried once, and identities are followed through children, updates and
        continue-as-new.

        A failure means that a hop drops or swaps the tenant. Make the propagating interceptor
        cover that kind of call.
        """
        steps = (await lab.baseline(lab.tenants[0])).retried_steps
        async with lab.scenario("isolation") as kit:
            for review, tenant in itertools.product({False, lab.can_review}, lab.tenants[:2]):
                kit.inject(*(Fault("fail", step, tenant=tenant.name) for step in steps))
                await lab.run_case(kit, tenant, review=review)
        lab.add(_hops(kit.trace))

    @rule()
    async def test_outcome_beside_others_equals_outcome_alone(self, lab: Lab) -> None:
        """Each tenant's result and effects, among others, are those that it gets alone.

        A failure means that tenants share a key. Put the tenant into each idempotency key. If
        results differ only by a time or a random id, strip that in the adapter's outcome().
        """
        alone = [(await lab.baseline(tenant)).trace for tenant in lab.tenants]
        async with lab.scenario("isolation") as kit:
            for tenant in lab.tenants:
                await lab.run_case(kit, tenant)
        for tenant, reference in zip(lab.tenants, alone, strict=True):
            lab.add(
                check_unchanged(
                    reference,
                    kit.trace,
                    lab.policy,
                    tenant=tenant.name,
                    code="isolation/interference",
                    when="beside other tenants",
                    likely="an idempotency or cache key that lacks the tenant",
                )
            )

    @rule("act_as")
    async def test_requests_across_tenants_reveal_and_change_nothing(self, lab: Lab) -> None:
        """One tenant uses each entry point on another's case, mid-step and during a review.

        A failure means that an entry point trusts the id that it is given. Build the workflow
        id from the caller's tenant, or compare the two before acting.
        """
        pair = lab.tenants[:2]
        step = (await lab.baseline(pair[0])).steps[0]
        pauses = [False, True] if lab.can_review else [False]
        traces = []
        for intrude in (False, True):
            async with lab.scenario(check_access, "isolation") as kit:
                for (owner, other), review in itertools.product((pair, pair[::-1]), pauses):
                    # The outsider has no case of this key, so it cannot reach its own instead.
                    key = f"target-{pair.index(owner)}-{int(review)}"
                    run, resume = await _paused(lab, kit, owner, key, step, review=review)
                    for action in run.actions() if intrude else ():
                        await _attempt(kit, run, other, action)
                    resume()
                    await lab.complete(kit, run, approve=False)
            traces.append(kit.trace)
        for owner in pair:
            lab.add(
                check_unchanged(
                    traces[0],
                    traces[1],
                    lab.policy,
                    tenant=owner.name,
                    code="isolation/foreign-access",
                    when="after another tenant's requests",
                    likely="a signal, update or cancellation whose sender is not checked",
                )
            )
        await _use_as_owner(lab, step, run.actions())


async def _paused(
    lab: Lab, kit: Harness, owner: Tenant, key: str, step: str, *, review: bool
) -> tuple[CaseHandle, Callable[[], None]]:
    """A case that waits at its review or within a step, and what lets it go on."""
    hold = None if review else kit.stub(step, tenant=owner).holds()
    run = await kit.start(owner, key, **lab.case_options(review=review))
    await (run.reaches_review() if review else run.reaches(step))
    return run, hold.remove if hold else lambda: None


async def _attempt(kit: Harness, run: CaseHandle, actor: Tenant, action: str) -> None:
    await answer_or_refusal(run.act_as(actor, action))  # The trace has the answer, either way.
    await kit.settle()


async def _use_as_owner(lab: Lab, step: str, actions: list[str]) -> None:
    """Shows that the entry points work, and that their answers hold only the owner's data."""
    owner, other = lab.tenants[:2]
    async with lab.scenario("isolation", when="using the entry points as the owner") as kit:
        for number, action in enumerate(actions):
            key = f"own-{number}"
            run, resume = await _paused(lab, kit, owner, key, step, review=lab.can_review)
            await lab.complete(kit, await kit.start(other, key))
            await _attempt(kit, run, owner, action)
            resume()
            await lab.complete(kit, run)
    lab.add(check_entry_points(kit.trace))


def _order(tenants: list[Tenant]) -> str:
    return f"in the order {', '.join(tenant.name for tenant in tenants)}"


def _hops(trace: Trace) -> Verdict:
    hops = {
        "children": sum(bool(run.parent_run_id) for run in trace.runs),
        "retries": sum(call.attempt > 1 for call in trace.calls),
        "updates": sum(said.kind == "update" for said in trace.messages),
        "continuations": sum(bool(run.previous_run_id) for run in trace.runs),
    }
    unseen = [hop for hop, count in hops.items() if not count]
    notes = (f"the platform's cases have no {' or '.join(unseen)}",) if unseen else ()
    return Verdict("isolation", (), hops, notes)
