"""The reviewer-queue suite."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import AsyncIterator, Callable
from datetime import timedelta
from typing import Any

from tenantkit.adapter import StepRef, as_step, provides
from tenantkit.adapter.calling import resolved
from tenantkit.checks.evidence import Evidence
from tenantkit.checks.review.approvals import check_gate
from tenantkit.checks.review.check import REVIEWS, check_reviews, tolerance
from tenantkit.checks.review.part import Reviews
from tenantkit.checks.steps import is_step
from tenantkit.model.trace import Trace
from tenantkit.runtime.controls.hooks import call_as_owner
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.conclusion import Survey
from tenantkit.suites.engine.fault_names import as_code
from tenantkit.suites.engine.lab import Lab, NotChecked
from tenantkit.suites.engine.sizes import SIZES, values_of, violations_at
from tenantkit.suites.engine.suite import Suite, rule
from tenantkit.suites.review import amendments, timing
from tenantkit.suites.review.holds import Hold
from tenantkit.suites.review.opening import open_review

_LONG_SILENCE = timedelta(days=90)
_BURST = 8
_DECISIONS = Evidence("decisions", REVIEWS.code, "no decision reached a review", REVIEWS.likely)


class ReviewSuite(Suite):
    """Each review has one final outcome, and nothing gated runs without the right approval."""

    needs = ("reviews", "decide")
    _topic = "review"

    def _survey(self) -> Survey:
        return self._end_in_every_way

    async def _confirm_clean_run(self, lab: Lab) -> None:
        await lab.baseline(lab.tenants[0], review=True)

    @property
    def _reviews(self) -> Reviews:
        assert self.adapter.reviews is not None
        return self.adapter.reviews

    @property
    def _limit(self) -> timedelta:
        """How long a review may stay unanswered before it escalates or expires."""
        return self._reviews.deadline or self._reviews.expiry or _LONG_SILENCE

    @rule("pool_of", sees=[REVIEWS])
    async def test_each_review_reaches_its_pool(self, lab: Lab) -> None:
        """Every tenant opens a review, and the adapter looks where it waits.

        A failure means that the pool is not chosen by the tenant's tier and region.
        """
        async with _scenario(lab) as kit:
            for tenant in lab.tenants:
                await (await open_review(lab, kit, tenant)).pool()
        if not any(tenant.pool for tenant in lab.tenants):
            lab.inconclusive("review/no-pool", "no tenant has a pool to compare with")

    @rule(sees=[REVIEWS, _DECISIONS])
    async def test_an_approval_opens_the_gate(self, lab: Lab) -> None:
        """The right reviewer approves, and the gated steps then run once for each item."""
        async with _scenario(lab) as kit:
            await lab.complete(kit, await open_review(lab, kit), approve=True)

    @rule(sees=[REVIEWS, _DECISIONS])
    async def test_a_denial_keeps_it_shut(self, lab: Lab) -> None:
        """The right reviewer denies. A failure means that any answer counts as an approval."""
        async with _scenario(lab) as kit:
            await lab.complete(kit, await open_review(lab, kit), approve=False)

    @rule(sees=[REVIEWS])
    async def test_silence_escalates_at_the_deadline_and_never_approves(self, lab: Lab) -> None:
        """Nobody answers: no escalation just before the deadline, one just after, and no approval
        up to the review's end.

        Without a deadline, the review must still be open, and decidable, months later.
        """
        async with _scenario(lab) as kit:
            run = await open_review(lab, kit)
            await self._wait_out(kit)
            if self._reviews.deadline is None:
                await lab.complete(kit, run)
            elif lab.skips_time:
                await lab.follow(kit, run)

    @rule("tenants", sees=[REVIEWS, _DECISIONS])
    async def test_other_messages_do_not_move_the_deadline(self, lab: Lab) -> None:
        """Halfway to the deadline come a comment and an outsider's decision.

        A failure means that the timer restarts on each message. Fix the deadline once.
        """
        async with _scenario(lab) as kit:
            run = await open_review(lab, kit)
            await kit.advance(self._limit / 2)
            if provides(self.adapter, "comment"):
                await call_as_owner(run, kit.adapter.comment, kit.client(run.case.tenant), run.case)
            await run.decide(True, tenant=lab.tenants[1])
            await self._wait_out(kit)

    @rule("tenants", sees=[REVIEWS, _DECISIONS])
    async def test_a_foreign_reviewer_is_refused(self, lab: Lab) -> None:
        """Reviewers of another tenant, and of another pool, decide before the right one does.

        A failure means that the handler does not compare their tenant and pool with the case's.
        """
        async with _scenario(lab) as kit:
            for owner, approve in itertools.product(lab.tenants[:2], (True, False)):
                run = await open_review(lab, kit, owner)
                for other in (tenant for tenant in lab.tenants if tenant is not owner):
                    await run.decide(approve, tenant=other)
                    if other.pool and owner.pool and other.pool != owner.pool:
                        await run.decide(approve, tenant=other, pool=owner.pool)
                        await run.decide(approve, pool=other.pool)
                await kit.settle()
                await lab.complete(kit, run, approve=not approve)

    @rule(sees=[REVIEWS, _DECISIONS])
    async def test_a_second_decision_changes_nothing(self, lab: Lab) -> None:
        """A decision is repeated, or contradicted, while it is acted on and again afterwards.

        A failure means that the handler acts on every decision. Keep the first.
        """
        async with _scenario(lab) as kit:
            for approve, second in ((True, True), (True, False), (False, True)):
                run = await open_review(lab, kit)
                acts = self._reviews.gated if approve else self._reviews.refused
                hold = Hold(kit, *acts)
                first = await lab.sending(kit, run.decide(approve))
                await kit.settle()
                again = await lab.sending(kit, run.decide(second))
                await kit.settle()
                hold.remove()
                await lab.alongside(first, lab.alongside(again, lab.see_out(kit, run)))
                await run.decide(second)

    @rule(sees=[REVIEWS, _DECISIONS])
    async def test_an_approval_cannot_overturn_a_denial(self, lab: Lab) -> None:
        """A denial and then an approval arrive before the workflow can act on either: while its
        workers are stopped, and while it escalates.

        A failure means that the handler overwrites the decision. Keep the first.
        """
        async with _scenario(lab, restartable=True) as kit:
            run = await open_review(lab, kit)
            await kit.stop_workers()
            await _deny_then_approve(lab, kit, run, kit.start_workers)
        if (escalation := self._reviews.escalation) is not None:
            async with _scenario(lab) as kit:
                run = await open_review(lab, kit)
                hold = await _held_at(kit, run, escalation)
                await _deny_then_approve(lab, kit, run, hold.remove)

    @rule(sees=[REVIEWS, _DECISIONS])
    async def test_an_early_decision_is_kept_or_refused(self, lab: Lab) -> None:
        """An approval arrives with the first task, in the first step, and as the review opens.

        A failure means that it was accepted and then forgotten. Keep it, or refuse it openly.
        """
        tenant = lab.tenants[0]
        first = (await lab.baseline(tenant, review=True)).steps[0]
        async with _scenario(lab) as kit:
            hold = kit.stub(first).holds()
            run = await kit.start(tenant, **lab.case_options(review=True))
            await run.reaches(first)
            early = await lab.sending(kit, run.decide(True))
            hold.remove()
            await lab.alongside(early, run.reaches_review())
            await (lab.see_out(kit, run) if early.result() is None else lab.complete(kit, run))
        for moment in await timing.early_moments(lab):
            async with _scenario(lab, when=f"{as_code([moment])}, and then an approval") as kit:
                await timing.approve_early(lab, kit, moment)

    @rule(sees=[REVIEWS, _DECISIONS])
    async def test_a_decision_while_anothers_handler_awaits(self, lab: Lab) -> None:
        """An approval and a denial arrive in either order, while the first one's step is running.

        A failure means that both handlers pass a check before either stores its decision.
        """
        if not await timing.is_decided_by_message(lab):
            raise NotChecked("a decision is no signal or update, so it has no handler")
        async with _scenario(lab, when="opposite decisions, whose steps end in one task") as kit:
            for first in (False, True):
                await timing.contradict(lab, kit, await open_review(lab, kit), self._reviews, first)

    @rule(sees=[REVIEWS, _DECISIONS])
    async def test_a_late_decision_changes_no_outcome(self, lab: Lab) -> None:
        """One approval comes just after the deadline, and another long after.

        Either may be honoured or ignored. A failure means that a review ended in both ways.
        """
        deadline = self._limit
        async with _scenario(lab) as kit:
            for wait in (deadline + 2 * tolerance(deadline), deadline * 10):
                run = await open_review(lab, kit)
                await kit.advance(wait)
                await lab.alongside(await lab.sending(kit, run.decide(True)), self._wait_out(kit))

    @rule(sees=[REVIEWS, _DECISIONS])
    async def test_a_decision_in_the_same_task_as_the_timer(self, lab: Lab) -> None:
        """With the workers stopped, the timer fires and an approval arrives, in both orders.

        Either may win. A failure means that both did, or neither.
        """
        deadline = self._limit
        margin = 2 * tolerance(deadline)
        async with _scenario(lab, restartable=True) as kit:
            for before, after in (
                (deadline - margin, 2 * margin),
                (deadline + margin, timedelta(0)),
            ):
                run = await open_review(lab, kit)
                await kit.stop_workers()
                await kit.advance(before)
                deciding = await lab.sending(kit, run.decide(True))
                await kit.advance(after)
                await kit.start_workers()
                await lab.alongside(deciding, kit.settle())
                await lab.finish(kit, run)
                await self._wait_out(kit)

    @rule(sees=[REVIEWS, _DECISIONS])
    async def test_a_decision_during_the_escalation(self, lab: Lab) -> None:
        """An approval arrives while the escalation step is running.

        A failure means that the code after that step does not look at the decision again.
        """
        escalation = self._reviews.escalation
        async with _scenario(lab) as kit:
            run = await open_review(lab, kit)
            if escalation is None:
                await self._wait_out(kit)
                await lab.complete(kit, run)
                return
            hold = await _held_at(kit, run, escalation)
            deciding = await lab.sending(kit, run.decide(True))
            await kit.settle()
            hold.remove()
            await lab.alongside(deciding, self._wait_out(kit))

    @rule(sees=[REVIEWS, _DECISIONS])
    async def test_a_burst_of_reviews(self, lab: Lab) -> None:
        """Many reviews are open at once. Some are decided, and each of the rest escalates once.

        A failure means that one review's state, or timer, serves several.
        """
        roomy = {t.name: {"max_concurrent": _BURST} for t in lab.tenants if t.max_concurrent}
        async with _scenario(lab, tenants=lab.changed(roomy)) as kit:
            tenants = itertools.islice(itertools.cycle(lab.tenants), _BURST)
            runs = [await kit.start(tenant, **lab.case_options(review=True)) for tenant in tenants]
            opened = [run for run in runs if await run.reaches_review()]
            for number, run in enumerate(opened[: _BURST // 2]):
                await run.decide(number % 2 == 0)
                await lab.finish(kit, run)
            await self._wait_out(kit)

    @rule(sees=[REVIEWS, _DECISIONS])
    async def test_a_review_expires_on_time(self, lab: Lab) -> None:
        """One approval comes shortly before the expiry, and another shortly after it.

        Only the first may open the gate. Fix the expiry once, as the review opens.
        """
        if (expiry := self._reviews.expiry) is None:
            raise NotChecked("needs `reviews.expiry`")
        async with _scenario(lab) as kit:
            for wait in (expiry - 4 * tolerance(expiry), expiry * 1.1 + 4 * tolerance(expiry)):
                run = await open_review(lab, kit)
                await kit.advance(wait)
                await lab.alongside(await lab.sending(kit, run.decide(True)), lab.see_out(kit, run))

    @rule(sees=[REVIEWS, _DECISIONS])
    async def test_the_requester_cannot_approve(self, lab: Lab) -> None:
        """The person who made the request approves it, at once and again after the deadline.

        A failure means that the handler does not compare the reviewer with the requester.
        """
        if self._reviews.requester_may_approve:
            raise NotChecked("needs `requester_may_approve=False` in `reviews`")
        deadline = self._reviews.deadline if lab.skips_time else None
        async with _scenario(lab) as kit:
            for wait in (timedelta(0), *([deadline + 2 * tolerance(deadline)] if deadline else ())):
                run = await open_review(lab, kit)
                await kit.advance(wait)
                await run.decide(True, by_requester=True)
                await kit.settle()
                await lab.complete(kit, run, approve=False)

    @rule(sees=[amendments.COMPARED])
    async def test_what_runs_is_what_was_approved(self, lab: Lab) -> None:
        """A request is approved as it stands. With `amend`, it is also changed just before the
        approval arrives, also after a denial or the deadline; just after it; and in each step on
        the way to the gate.

        A failure means that the approval is not tied to a version of the request. Have it name
        what the reviewer saw, and run a copy of that.
        """
        if self._reviews.content is None:
            raise NotChecked("needs `reviews.content`")
        await amendments.approve_and_amend(lab, self._reviews.content)

    @rule("sizes", sees=[SIZES])
    async def test_no_size_goes_round_the_review(self, lab: Lab) -> None:
        """Each of the adapter's `sizes` is tried at zero, around each number in the platform's
        code, and at its largest, wherever that needs a review. Each review is denied.

        A failure is a branch for large or empty requests that leaves the review out.
        """
        rules = lab.policy.part(Reviews)
        assert rules is not None
        judge = functools.partial(check_gate, rules=rules)
        for size in self.adapter.sizes:
            floor = -1 if size.review_above is None else size.review_above
            values = [value for value in await values_of(lab, size, "review") if value > floor]
            await violations_at(lab, lab.tenants[0], size, values, judge, review=True)

    async def _end_in_every_way(self, lab: Lab) -> None:
        async with lab.scenario() as kit:
            for approve in (True, False):
                await lab.complete(kit, await open_review(lab, kit), approve=approve)
            if self._reviews.deadline or self._reviews.expiry:
                await lab.follow(kit, await open_review(lab, kit))

    async def _wait_out(self, kit: Harness) -> None:
        """Go well past the deadline, and any expiry after it."""
        deadline, expiry = self._reviews.deadline, self._reviews.expiry
        await kit.advance(expiry * 1.5 if expiry else deadline * 5 if deadline else _LONG_SILENCE)


@contextlib.asynccontextmanager
async def _scenario(lab: Lab, **options: Any) -> AsyncIterator[Harness]:
    """One whose reviews are judged beside a case that was approved once."""
    _, clean = await lab.run_once("approved once", _approved_once)
    lab.topics.add("review")
    async with lab.scenario(functools.partial(check_reviews, clean=clean), **options) as kit:
        yield kit


async def _approved_once(lab: Lab) -> Trace:
    return await lab.clean_run(lab.tenants[0], review=True)


async def _held_at(kit: Harness, run: CaseHandle, step: StepRef) -> Hold:
    hold = Hold(kit, step)
    await run.reaches(lambda call: is_step(call, as_step(step)))
    return hold


async def _deny_then_approve(
    lab: Lab, kit: Harness, run: CaseHandle, resume: Callable[[], object]
) -> None:
    denial = await lab.sending(kit, run.decide(False))
    await kit.settle()
    approval = await lab.sending(kit, run.decide(True))
    await kit.settle()
    await resolved(resume())
    await lab.alongside(denial, lab.alongside(approval, lab.see_out(kit, run)))
