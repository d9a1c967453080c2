"""The recovery suite."""

from __future__ import annotations

from functools import partial

from tenantkit.adapter import provides
from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.checks.recovery.cancellation import check_cancellations
from tenantkit.checks.review.check import REVIEWS
from tenantkit.model.fault import FaultKind
from tenantkit.model.verdict import Verdict
from tenantkit.suites.engine.conclusion import FAULTS, Survey
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.engine.suite import SweepSuite, rule
from tenantkit.suites.engine.sweep import Unit, sweep
from tenantkit.suites.recovery.early import sweep_early_messages
from tenantkit.suites.recovery.endings import (
    Ending,
    cancellations_at_timers,
    sweep_endings,
    unit_of,
)
from tenantkit.suites.recovery.hangs import hanging_steps
from tenantkit.suites.recovery.late import sweep_late_attempts
from tenantkit.suites.recovery.outside_calls import sweep_outside_calls
from tenantkit.suites.recovery.parallel import sweep_orders
from tenantkit.suites.recovery.races import try_two_cases_at_once
from tenantkit.suites.recovery.repeats import sweep_repeats
from tenantkit.suites.recovery.routine import sweep_shutdowns, sweep_suggestions
from tenantkit.suites.recovery.second_case import try_a_second_case
from tenantkit.suites.recovery.transient import (
    at_each_step,
    sweep_overlaps,
    sweep_steps,
    sweep_workflow_tasks,
)
from tenantkit.suites.recovery.trial import COMPARED, run_together, trial

_WARM = 1000


class RecoverySuite(SweepSuite):
    """A clean run is the oracle, and gives the boundaries at which faults are placed.

    A second tenant's case goes on alongside, and must not be changed.
    """

    needs = ("effects",)
    _topic = "recovery"

    def _survey(self) -> Survey:
        return fail_at_each_step

    @rule(sees=[COMPARED, FAULTS])
    async def test_a_failure_before_each_step(self, lab: Lab) -> None:
        """Each step in turn fails once before it begins.

        A missing effect means that the error is swallowed. Let Temporal retry it, or fail.
        """
        await sweep_steps(lab, "fail")

    @rule(sees=[COMPARED, FAULTS])
    async def test_a_lost_acknowledgement_after_each_step(self, lab: Lab) -> None:
        """Each step in turn has its effect, and the server never hears of it.

        A doubled effect means that the idempotency key changes between attempts. Build it from
        the tenant, the business key and the step.
        """
        await sweep_steps(lab, "lose-ack")

    @rule(sees=[COMPARED, FAULTS])
    async def test_a_failure_partway_through_each_step(self, lab: Lab) -> None:
        """A step's outside calls fail in turn, before and after they take effect.

        A doubled effect means that the retry repeats the earlier calls. Give each its own
        idempotency key, or make them one transaction.
        """
        await sweep_outside_calls(lab)

    @rule(sees=[COMPARED, FAULTS])
    async def test_a_timed_out_attempt_beside_its_retry(self, lab: Lab) -> None:
        """Each step in turn times out, and goes on beside its retry, or once its case has closed.

        A doubled effect means that both pass a check before either writes. Use a unique key.
        """
        await sweep_overlaps(lab)
        await sweep_late_attempts(lab)

    @rule(sees=[COMPARED, FAULTS])
    async def test_a_crash_before_each_step(self, lab: Lab) -> None:
        """The workers die as each step in turn is handed to them.

        The step then times out. A failure means that the timeout is taken for a success.
        """
        await sweep_steps(lab, "crash-before")

    @rule(sees=[COMPARED, FAULTS])
    async def test_a_crash_after_each_step(self, lab: Lab) -> None:
        """The workers die between each step's effect and its report.

        A failure means that what makes a step idempotent lives in the worker's memory.
        """
        await sweep_steps(lab, "crash-after")

    @rule(sees=[COMPARED, FAULTS])
    async def test_a_crash_around_each_workflow_task(self, lab: Lab) -> None:
        """The workers die before, and after, each workflow task of the case is recorded.

        A failure is most often a local activity that is not idempotent, or workflow state that
        does not come from the history.
        """
        await sweep_workflow_tasks(lab)

    @rule("effects", sees=[COMPARED, FAULTS])
    async def test_each_step_failing_for_good_is_compensated(self, lab: Lab) -> None:
        """Each step in turn fails permanently, and then each compensation is interrupted too.
        Every attempt of a step also hangs, until its retries or its run's timeout end the case.

        Exactly the reversible effects that happened must be undone, once each.
        """
        await sweep_endings(lab, await _endings(lab, "fail-for-good"))
        hangs = [unit_of(ending) for ending in await hanging_steps(lab)]
        with lab.off_the_graph():
            await sweep(lab, hangs)

    @rule(sees=[COMPARED])
    async def test_cancellation_at_each_step_is_compensated(self, lab: Lab) -> None:
        """The case is cancelled after each step's effect and at each wait; its clean-up is crashed.

        Register each compensation before its step, and shield it from cancellation. A case that
        goes on and completes has caught the cancellation, perhaps as an ActivityError.
        """
        victim = lab.tenants[0]
        clean = [await lab.clean_run(victim, review=one) for one in lab.review_choices]
        if lab.has("effects"):
            await _cancel_at_each_step(lab)
        else:
            note = "compensation was not checked: only effects() can say what undoes what"
            lab.add(Verdict("recovery", notes=(note,)))
        with lab.off_the_graph():
            if not lab.has("effects"):
                await _cancel_at_each_step(lab)
            await sweep(lab, [unit_of(ending) for ending in cancellations_at_timers(clean[0])])
        lab.add(check_cancellations(clean, [one.trace for one in lab.scenarios], lab.policy))

    @rule(sees=[COMPARED, FAULTS])
    async def test_a_worker_shutdown_during_each_step(self, lab: Lab) -> None:
        """The worker shuts down in good order, as in a deploy, while each step in turn runs.

        A failure means that an activity catches its cancellation, and reports a success or a
        permanent error. Raise it again, so that another worker retries the step.
        """
        await sweep_shutdowns(lab)

    @rule(sees=[COMPARED])
    async def test_continue_as_new_changes_nothing(self, lab: Lab) -> None:
        """Continue-as-new is suggested at every workflow task, and then at single ones.

        A failure means that some of the workflow's state is not among the next run's arguments.
        """
        await sweep_suggestions(lab)

    @rule(sees=[COMPARED])
    async def test_parallel_steps_end_in_any_order(self, lab: Lab) -> None:
        """Steps that are open at the same time end in another order, and in one workflow task.

        A failure means that results are told apart by when they came. Use `asyncio.gather`.
        """
        await sweep_orders(lab)

    @rule(sees=[COMPARED])
    async def test_an_early_message_is_kept_or_refused(self, lab: Lab) -> None:
        """What `finish` sends arrives with the first task, and during the steps before its wait.

        A failure means that the run method sets up, or resets, what the handler has stored.
        """
        await sweep_early_messages(lab)

    @rule(sees=[COMPARED])
    async def test_a_repeated_message_counts_once(self, lab: Lab) -> None:
        """Each signal and update comes again: when the run is idle, and during each later step.

        A failure means that a handler notes a message as seen only after an await.
        """
        await sweep_repeats(lab)

    @rule("reviews", "decide", sees=[COMPARED, FAULTS])
    async def test_a_crash_during_the_human_wait(self, lab: Lab) -> None:
        """The workers die while a review is open, and two sets take over at once.

        A failure means that the wait, or the gate behind it, depends on a worker's memory.
        """
        await sweep(lab, [Unit("a crash during the review", _crash_during_the_review)])

    @rule(sees=[COMPARED])
    async def test_the_same_request_twice(self, lab: Lab) -> None:
        """A case is submitted again while it runs. Refusing the second is right too.

        A failure means that the workflow id, or an idempotency key, is not made from the
        business key.
        """
        await sweep(lab, [Unit("the same request twice", _same_request_twice)])

    @rule(sees=[COMPARED])
    async def test_a_second_case_has_its_own_effects(self, lab: Lab) -> None:
        """A tenant's second case has the effects that it has when it is the first.

        A failure means that two cases share an idempotency key. Put the business key into it.
        """
        await try_a_second_case(lab)

    @rule(sees=[COMPARED])
    async def test_two_cases_at_once_have_the_effects_of_two_in_turn(self, lab: Lab) -> None:
        """Two cases of one tenant take turns at each outside call.

        A failure means a read and a write that another case can come between.
        """
        await try_two_cases_at_once(lab)

    @rule(sees=[COMPARED])
    async def test_the_workflow_cache_changes_nothing(self, lab: Lab) -> None:
        """Cases run with the cache off, thrashing at its smallest, and warm.

        A failure means that workflow code has a side effect, or state outside its history.
        """
        sizes = (0, 1, _WARM)
        await sweep(lab, [Unit(f"a cache of {size}", partial(_with_cache, size)) for size in sizes])


async def fail_at_each_step(lab: Lab) -> None:
    """Bring about every way in which a case can end badly."""
    for kind in ("fail-for-good", "crash-after"):
        await sweep(lab, [unit_of(ending) for ending in await _endings(lab, kind)])


async def _endings(lab: Lab, kind: FaultKind) -> list[Ending]:
    placed = await at_each_step(lab, kind)
    return [Ending(str(fault.step), (fault,), review) for fault, review in placed]


async def _cancel_at_each_step(lab: Lab) -> None:
    steps = (await lab.baseline(lab.tenants[0])).steps
    await sweep_endings(lab, [Ending(step, cancels=True) for step in steps])
    waits = [
        ("finish()", provides(lab.adapter, "finish"), False),
        ("its review", lab.can_review, True),
    ]
    units = [
        Unit(when, partial(_cancelled_while_waiting, when, review))
        for what, has_it, review in waits
        if has_it
        for when in [f"cancelled while it waits for {what}"]
    ]
    await sweep(lab, units)


async def _cancelled_while_waiting(when: str, review: bool, lab: Lab) -> None:
    victim, *others = lab.tenants[:2]
    reviewed = [victim] if review else []
    async with trial(lab, [victim, *others], when=when, reviewed=reviewed, losing=[victim]) as kit:
        run = await kit.start(victim, **lab.case_options(review=review))
        if not review:
            await kit.settle()
        elif not await run.reaches_review():
            lab.inconclusive(REVIEWS.code, REVIEWS.lack, REVIEWS.likely)
        await lab.cancel(run)
        await run.ends()
        await lab.complete_all(kit, [await kit.start(tenant) for tenant in others])


async def _crash_during_the_review(lab: Lab) -> None:
    victim, *others = lab.tenants[:2]
    when = "a crash while the review is open"
    async with trial(lab, [victim, *others], when=when, reviewed=[victim], restartable=True) as kit:
        runs = [await kit.start(victim, **lab.case_options(review=True))]
        if not await runs[0].reaches_review():
            lab.inconclusive(REVIEWS.code, REVIEWS.lack, REVIEWS.likely)
        await kit.crash(resume_with=2)
        await kit.settle()
        await lab.complete_all(kit, runs + [await kit.start(tenant) for tenant in others])


async def _same_request_twice(lab: Lab) -> None:
    victim, *others = lab.tenants[:2]
    step = (await lab.baseline(victim)).steps[0]
    async with trial(lab, [victim, *others], when="the same request twice") as kit:
        hold = kit.stub(step, tenant=victim).holds()
        runs = [await kit.start(tenant) for tenant in (victim, *others)]
        again = await answer_or_refusal(kit.start(victim, runs[0].case.key))
        if not isinstance(again, Exception):
            runs.append(again)
        hold.remove()
        await lab.complete_all(kit, runs)


async def _with_cache(size: int, lab: Lab) -> None:
    when = f"a workflow cache of {size}"
    async with trial(lab, lab.tenants[:2], when=when, workflow_cache=size) as kit:
        await run_together(lab, kit, lab.tenants[:2])
