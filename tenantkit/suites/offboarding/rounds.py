"""The scenarios in which several tenants meet a deletion."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from tenantkit.adapter import policy_of
from tenantkit.checks.comparison import check_unchanged
from tenantkit.checks.offboarding.deletion import Deletion
from tenantkit.checks.offboarding.neighbours import HARMED, Losses, check_losses, losses_in
from tenantkit.checks.offboarding.usual import Usual, usual_in
from tenantkit.checks.offboarding.writes import storing_steps
from tenantkit.checks.registry import has_failed
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.lab import Lab, RuleEnded
from tenantkit.suites.engine.ledger import Keep
from tenantkit.suites.engine.references import judge_against
from tenantkit.suites.offboarding.deleting import delete, look_later, only_wait
from tenantkit.suites.offboarding.namesake import namesake_for

__tracebackhide__ = True


@dataclass(frozen=True)
class Round:
    """A scenario, and the deletions in it."""

    tenants: Sequence[Tenant]
    trace: Trace
    policy: Policy
    deletions: Sequence[Deletion]

    @property
    def usual(self) -> Usual:
        """What it shows of the platform."""
        return usual_in(self.trace, self.policy, self.deletions)

    def losses(self) -> tuple[Losses, int]:
        """What the tenants that were left lost at each deletion, and how much they had."""
        left, losses, count = [tenant.name for tenant in self.tenants], Losses(), 0
        for deletion in self.deletions:
            left.remove(deletion.tenant)
            lost, had = losses_in(self.trace, self.policy, deletion, left)
            losses, count = losses + lost, count + had
        return losses, count


Play = Callable[[Lab, Sequence[Tenant], Round | None], Awaitable[Round]]
"""Runs a round. Given an earlier one, it runs that one's twin, in which time only passes."""


async def _remove(lab: Lab, kit: Harness, tenant: Tenant, twin_of: Round | None) -> Deletion:
    if twin_of is None:
        return await delete(lab, kit, tenant)
    return await only_wait(kit, next(d for d in twin_of.deletions if d.tenant == tenant.name))


async def after_cases(lab: Lab, tenants: Sequence[Tenant], twin_of: Round | None = None) -> Round:
    """Every tenant completes a case. Then those of the adapter's are deleted, one by one."""
    listed = {tenant.name for tenant in lab.tenants}
    async with lab.scenario(tenants=tenants, when="after its case", reconciles=False) as kit:
        for tenant in tenants:
            await lab.run_case(kit, tenant)
        deletions = [await _remove(lab, kit, t, twin_of) for t in tenants if t.name in listed]
        later = await look_later(kit)
    deletions = [replace(deletion, later=later) for deletion in deletions]
    return Round(tenants, kit.trace, policy_of(kit.adapter), deletions)


async def beside_open_cases(lab: Lab, tenants: Sequence[Tenant], twin_of: Round | None) -> Round:
    """The first tenant is deleted while others have a case open, which then goes on."""
    deleted, *others = tenants
    clean = await lab.baseline(deleted)
    steps = [*storing_steps(clean.trace), *clean.steps]
    remote = {call.name for call in clean.uses if call.kind == "activity"}
    when = f"with other tenants' cases open as {deleted.name} is deleted"
    async with lab.scenario(tenants=tenants, when=when, reconciles=False) as kit:
        await lab.run_case(kit, deleted)
        step = next((step for step in steps if step in remote), None)
        holds = [lab.hold(kit, step, timedelta(0), after=True)] if step else []
        runs = [await kit.start(other) for other in _one_of_each_kind(others, deleted)]
        deletion = await _remove(lab, kit, deleted, twin_of)
        for hold in holds:
            hold.remove()
        await lab.complete_all(kit, runs)
    return Round(tenants, kit.trace, policy_of(kit.adapter), [deletion])


def _one_of_each_kind(others: Sequence[Tenant], deleted: Tenant) -> list[Tenant]:
    def kind(one: Tenant) -> object:
        settings = one.region, one.tier, one.pool, one.cap_group, one.parent, one.namespace
        return one.name if deleted.name in one.name else settings

    return list({kind(other): other for other in others}.values())


async def first_round(lab: Lab) -> Round:
    """The round `after_cases`, which every rule starts from. It runs once for all of them."""
    await lab.baseline(lab.tenants[0])
    own, played = await lab.run_once("offboarding", _with_a_namesake)
    lab.absorb(own)
    if played is None:
        raise RuleEnded
    return played


async def _with_a_namesake(lab: Lab) -> Round:
    """An adapter with a fixed set of tenants may fail in any way on one that it does not know."""
    namesake = namesake_for(lab.tenants)
    if namesake is None:
        return await after_cases(lab, sorted(lab.tenants, key=lambda tenant: len(tenant.name)))
    with lab.apart(Keep.NOTHING) as own, contextlib.suppress(Exception):
        played = await after_cases(own, [*lab.tenants, namesake])
        case = played.trace.cases[-1]
        if case.status == "completed" and not has_failed(case):
            lab.absorb(own)
            return played
    note = (
        f"not tried: a tenant whose name begins with another's, since no case of {namesake.name} "
        "completes. Add such a one to `tenants`"
    )
    lab.add(Verdict("offboarding", notes=(note,)))
    return await after_cases(lab, lab.tenants)


async def _twin(lab: Lab, play: Play, played: Round) -> Round:
    with lab.apart(Keep.RECORDS) as own:
        return await play(own, played.tenants, played)


async def judge_losses(lab: Lab, play: Play, played: Round) -> Verdict:
    """A key may expire and a run may end by itself, so a loss counts only if the twin has none."""
    losses, count = played.losses()
    if losses:
        losses -= (await _twin(lab, play, played)).losses()[0]
    return check_losses(losses, count)


async def judge_open_cases(lab: Lab, first: Round, played: Round) -> Verdict:
    """They end as in the first round, or else as they do when the deletion's time only passes."""
    deleted, *others = (case.tenant for case in played.trace.cases)

    def judge(references: Sequence[Trace]) -> Verdict:
        when = f"after {deleted} was deleted"
        verdicts = (
            check_unchanged(
                references, played.trace, played.policy, tenant=t, code=HARMED, when=when, likely=""
            )
            for t in others
        )
        return Verdict.merged("offboarding", verdicts)

    async def another(_: int) -> Trace:
        return (await _twin(lab, beside_open_cases, played)).trace

    verdict = judge([replace(first.trace, effects=first.deletions[0].before.effects)])
    if verdict.status == "held":
        return verdict
    return await judge_against([await another(0)], another, judge)
