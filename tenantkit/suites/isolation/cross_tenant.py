"""Using a platform's entry points on another tenant's case, at each stage of it."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.checks.comparison import check_unchanged
from tenantkit.checks.isolation.access import check_access, check_entry_points
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict, violations_of
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.attending import Visit, never
from tenantkit.suites.engine.lab import Lab, RuleEnded
from tenantkit.suites.engine.ledger import Keep
from tenantkit.suites.engine.references import judge_against

__tracebackhide__ = True


async def try_entry_points(lab: Lab) -> None:
    """Two tenants try each other's cases, and then an owner its own."""
    # Now, since a scenario with a virtual clock cannot begin inside another.
    for review in lab.review_choices:
        await lab.baseline(lab.tenants[0], review=review)
    plain = await _run_cases(lab, actions=(), is_held=False)
    intruded = await _run_cases(lab)

    def judge(references: Sequence[Trace], trace: Trace = intruded, action: str = "") -> Verdict:
        requests = f"requests through {action}" if action else "requests"
        verdicts = (
            check_unchanged(
                references,
                trace,
                lab.policy,
                tenant=owner.name,
                code="isolation/foreign-access",
                when=f"after another tenant's {requests}",
                likely="a signal, update or cancellation whose sender is not checked",
            )
            for owner in lab.tenants[:2]
        )
        return Verdict.merged("isolation", verdicts)

    async def undisturbed(*, is_held: bool) -> Trace:
        with lab.apart(Keep.RECORDS) as own:
            return await _run_cases(own, actions=(), is_held=is_held)

    verdict = judge([plain])
    # The plain run can only clear the requests, since the holds may have made the difference.
    if verdict.status != "held":
        held = await undisturbed(is_held=True)
        holds_matter = judge([plain], held).status != "held"
        references = [held]
        verdict = await judge_against(
            references, lambda _: undisturbed(is_held=holds_matter), judge
        )
        if verdict.status == "violated":
            named = await _by_entry_point(lab, intruded, functools.partial(judge, references))
            verdict = replace(verdict, findings=named or verdict.findings)
    lab.add(verdict)
    await _use_as_owner(lab)


async def _by_entry_point(
    lab: Lab, intruded: Trace, judge: Callable[[Trace, str], Verdict]
) -> tuple[Finding, ...]:
    """The violations that each entry point causes alone. It may take several to cause one."""
    actions = dict.fromkeys(one.name for one in intruded.messages if one.kind == "action")
    findings: list[Finding] = []
    for action in actions:
        with lab.apart(Keep.RECORDS) as own, contextlib.suppress(RuleEnded):
            trace = await _run_cases(own, actions=[action]) if len(actions) > 1 else intruded
            findings += (
                replace(f, step=action, cause=action)
                for f in violations_of(judge(trace, action)).findings
            )
    return tuple(findings)


async def _run_cases(
    lab: Lab, *, actions: Sequence[str] | None = None, is_held: bool = True
) -> Trace:
    """Each tenant's cases, on which the other tries these actions, or by default all."""
    pair = lab.tenants[:2]
    decisions = [None, False, True] if lab.can_review else [None]
    checks = [check_access] if actions is None else []
    async with lab.scenario("isolation", *checks) as kit:
        turns = itertools.product((pair, pair[::-1]), decisions)
        for number, ((owner, other), decision) in enumerate(turns):
            # The outsider has no case of this key, so it cannot reach its own instead.
            key = f"target-{number}"
            if is_held:
                visit = functools.partial(_attempt, kit, other, actions)
                await _visit_each_stage(lab, kit, owner, key, decision, visit)
            else:
                run = await kit.start(owner, key, **lab.case_options(review=decision is not None))
                await lab.complete(kit, run, approve=decision is not False)
    return kit.trace


async def _use_as_owner(lab: Lab) -> None:
    """Shows that the entry points work, and that their answers hold only the owner's data."""
    owner, other = lab.tenants[:2]
    decision = True if lab.can_review else None
    async with lab.scenario("isolation", when="using the entry points as the owner") as kit:
        actions = (await lab.run_case(kit, other)).actions()
        for number, action in enumerate(actions):
            visit = _OwnersVisit(kit, other, action)
            key, is_over = f"own-{number}", visit.has_worked
            await _visit_each_stage(lab, kit, owner, key, decision, visit, until=is_over)
            if visit.neighbour:
                await lab.complete(kit, visit.neighbour)
    lab.add(check_entry_points(kit.trace))


class _OwnersVisit:
    """An action such as an approval may work at one stage only, and should not be repeated."""

    def __init__(self, kit: Harness, other: Tenant, action: str) -> None:
        self.neighbour: CaseHandle | None = None
        """Another tenant's case of the same key, begun later, so that its data is the newest."""
        self._kit, self._other, self._action = kit, other, action
        self._visits = 0
        self._has_worked = False

    def has_worked(self) -> bool:
        return self._has_worked

    async def __call__(self, run: CaseHandle) -> None:
        self._visits += 1
        if self._visits == 1:
            started = await answer_or_refusal(self._kit.start(self._other, run.case.key))
            self.neighbour = None if isinstance(started, Exception) else started
            await self._kit.settle()
        if not self._has_worked:
            answer = await answer_or_refusal(run.act_as(run.case.tenant, self._action))
            self._has_worked = not isinstance(answer, Exception)
            await self._kit.settle()


async def _attempt(
    kit: Harness, actor: Tenant, actions: Sequence[str] | None, run: CaseHandle
) -> None:
    for action in run.actions() if actions is None else actions:
        await answer_or_refusal(run.act_as(actor, action))  # The trace has the answer, either way.
        await kit.settle()


async def _visit_each_stage(
    lab: Lab,
    kit: Harness,
    owner: Tenant,
    key: str,
    decision: bool | None,
    visit: Visit,
    until: Callable[[], bool] = never,
) -> None:
    """Take a case to its end, with a visit in each step, at each wait and after the end.

    Once `until` holds, no more steps are held for a visit.
    """
    review = decision is not None
    uses = (await lab.baseline(lab.tenants[0], review=review)).uses
    # A held local activity would hold up its workflow task, and so every query.
    names = dict.fromkeys(call.name for call in uses if call.kind == "activity")
    holds = {name: kit.stub(name, tenant=owner).holds() for name in names}
    run = await kit.start(owner, key, **lab.case_options(review=review))

    def held() -> list[str]:
        return [name for name, hold in holds.items() if hold.held or run.calls(name)]

    async def visit_and_release(run: CaseHandle) -> None:
        begun = held()
        await visit(run)
        for name in list(holds) if until() else begun:
            holds.pop(name).remove()

    await lab.complete(
        kit,
        run,
        approve=decision is not False,
        at_wait=visit_and_release,
        is_held=lambda: bool(held()),
    )
    for hold in holds.values():
        hold.remove()
    await visit(run)
