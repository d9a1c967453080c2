"""The recovery suite."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tenantkit.adapter import provides
from tenantkit.checks.review.check import REVIEWS
from tenantkit.model.fault import ActivityFaultKind, Fault, TaskFaultKind
from tenantkit.model.tenant import Tenant
from tenantkit.runtime.adapters.calling import answer_or_refusal
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.clean_runs import Baseline
from tenantkit.suites.engine.conclusion import FAULTS, Survey
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.engine.suite import SweepSuite, rule
from tenantkit.suites.engine.sweep import Outcome, Unit, sweep
from tenantkit.suites.recovery.trial import COMPARED, as_code, crashes_workers, trial

_WARM = 1000
_AROUND_A_TASK: Sequence[TaskFaultKind] = ("crash-before-task", "crash-after-task")


class RecoverySuite(SweepSuite):
    """A clean run is the oracle, and gives the boundaries at which faults are placed.

    In every run a second tenant's case goes on alongside, and must not be changed.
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
        await _sweep(lab, "fail")

    @rule(sees=[COMPARED, FAULTS])
    async def test_a_lost_acknowledgement_after_each_step(self, lab: Lab) -> None:
        """Each step in turn has its effect, and the server never hears of it.

        A doubled effect means that the idempotency key changes between attempts. Build it from
        the tenant, the business key and the step.
        """
        await _sweep(lab, "lose-ack")

    @rule(sees=[COMPARED, FAULTS])
    async def test_a_crash_before_each_step(self, lab: Lab) -> None:
        """The workers die as each step in turn is handed to them.

        The step then times out. A failure means that the timeout is taken for a success.
        """
        await _sweep(lab, "crash-before")

    @rule(sees=[COMPARED, FAULTS])
    async def test_a_crash_after_each_step(self, lab: Lab) -> None:
        """The workers die between each step's effect and its report.

        A failure means that what makes a step idempotent lives in the worker's memory.
        """
        await _sweep(lab, "crash-after")

    @rule(sees=[COMPARED, FAULTS])
    async def test_a_crash_around_each_workflow_task(self, lab: Lab) -> None:
        """The workers die before, and after, each workflow task of the case is recorded.

        A failure is most often a local activity that is not idempotent, or workflow state that
        does not come from the history.
        """
        victim = lab.tenants[0]
        trace = (await lab.baseline(victim)).trace
        tasks: Counter[str] = Counter()
        for run in trace.runs_of(trace.cases[0]):
            count = sum(event.kind == "WorkflowTaskCompleted" for event in run.events)
            tasks[run.workflow_type] = max(tasks[run.workflow_type], count)
        faults = (
            Fault(kind, name, tenant=victim.name, nth=nth)
            for name, count in tasks.items()
            for nth in range(1, count + 1)
            for kind in _AROUND_A_TASK
        )
        await sweep(lab, [_unit([fault]) for fault in faults])

    @rule("effects", sees=[COMPARED, FAULTS])
    async def test_each_step_failing_for_good_is_compensated(self, lab: Lab) -> None:
        """Each step in turn fails permanently, and then each compensation is interrupted too.

        Exactly the reversible effects that happened must be undone, once each.
        """
        crashes: dict[str, Unit] = {}
        for outcome in await _sweep(lab, "fail-for-good", losing=True):
            [fault], review = outcome.result
            usual = (await lab.baseline(lab.tenants[0], review=review)).steps
            for name in _clean_up_in(outcome, usual):
                crash = Fault("crash-after", name, tenant=fault.tenant)
                unit = _unit([fault, crash], review=review, losing=True)
                crashes.setdefault(name, replace(unit, step=name, is_sharded=False))
        await sweep(lab, list(crashes.values()))

    @rule("effects", sees=[COMPARED])
    async def test_cancellation_at_each_step_is_compensated(self, lab: Lab) -> None:
        """The case is cancelled after each step's effect and at each wait; its clean-up is crashed.

        Register each compensation before its step, and shield it from cancellation.
        """
        victim = lab.tenants[0]
        steps = (await lab.baseline(victim)).steps
        units = [
            Unit(f"cancelled after {step}", partial(_cancelled_at, step, ()), step=step)
            for step in steps
        ]
        waits = {"finish()": provides(self.adapter, "finish"), "its review": lab.can_review}
        units += (
            Unit(f"cancelled while it waits for {what}", partial(_cancelled_while_waiting, what))
            for what, has_it in waits.items()
            if has_it
        )
        crashes: dict[str, Unit] = {}
        for outcome in await sweep(lab, units):
            for name in _clean_up_in(outcome, steps) if (step := outcome.result) else ():
                work = partial(
                    _cancelled_at, step, [Fault("crash-after", name, tenant=victim.name)]
                )
                unit = Unit(f"cancelled after {step}, and a crash after {name}", work, step=name)
                crashes.setdefault(name, replace(unit, is_sharded=False))
        await sweep(lab, list(crashes.values()))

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
    async def test_the_workflow_cache_changes_nothing(self, lab: Lab) -> None:
        """Cases run with the cache off, thrashing at its smallest, and warm.

        A failure means that workflow code has a side effect, or state outside its history.
        """
        sizes = (0, 1, _WARM)
        await sweep(lab, [Unit(f"a cache of {size}", partial(_with_cache, size)) for size in sizes])


def _tenants(lab: Lab) -> list[Tenant]:
    """The victim, and a bystander if there is one."""
    return lab.tenants[:2]


async def _boundaries(lab: Lab, kind: ActivityFaultKind) -> AsyncIterator[tuple[Fault, bool]]:
    """A fault for each use of each step, and for the steps that only a review adds."""
    victim = lab.tenants[0]
    ordinary = await lab.baseline(victim)
    for fault in faults_at_each_use(ordinary, kind, victim):
        yield fault, False
    if lab.can_review:
        for fault in faults_at_each_use(await lab.baseline(victim, review=True), kind, victim):
            if fault.step not in ordinary.steps:
                yield fault, True


def faults_at_each_use(
    baseline: Baseline, kind: ActivityFaultKind, tenant: Tenant
) -> Iterator[Fault]:
    """One fault of a kind for each step that a clean run took."""
    uses: Counter[str] = Counter()
    for call in baseline.uses:
        uses[call.name] += 1
        # A step that is left for asynchronous completion has no acknowledgement to lose.
        if call.status != "handed-off" or kind not in ("lose-ack", "crash-after"):
            yield Fault(kind, call.name, tenant=tenant.name, nth=uses[call.name])


async def fail_at_each_step(lab: Lab) -> None:
    """Bring about every way in which a case can end badly."""
    for kind in ("fail-for-good", "crash-after"):
        await _sweep(lab, kind, losing=True)


async def _sweep(lab: Lab, kind: ActivityFaultKind, *, losing: bool = False) -> list[Outcome]:
    boundaries = _boundaries(lab, kind)
    return await sweep(lab, [_unit([f], review=r, losing=losing) async for f, r in boundaries])


def _unit(faults: Sequence[Fault], *, review: bool = False, losing: bool = False) -> Unit:
    name = " and ".join(f"{f.kind} {f.step}" + f" #{f.nth}" * (f.nth != 1) for f in faults)
    return Unit(name, partial(_with_faults, faults, review, losing), step=str(faults[0].step))


def _clean_up_in(outcome: Outcome, usual: Sequence[str]) -> list[str]:
    """The steps that a clean run lacks, if the case undid something."""
    trace = outcome.scenarios[-1].trace
    if not any(effect.undoes for effect in trace.effects):
        return []
    return sorted({call.name for call in trace.calls_of(trace.cases[0])} - {*usual})


async def _with_faults(
    faults: Sequence[Fault], review: bool, losing: bool, lab: Lab
) -> tuple[Sequence[Fault], bool]:
    tenants = _tenants(lab)
    victim = tenants[:1]
    baseline = await lab.baseline(tenants[0], review=review)
    async with trial(
        lab,
        tenants,
        when=as_code(faults),
        faults=faults,
        step=str(faults[0].step),
        reviewed=victim if review else (),
        losing=victim if losing else (),
        restartable=crashes_workers(faults, baseline),
    ) as kit:
        await _run_together(lab, kit, tenants, review=review)
    return faults, review


async def _run_together(
    lab: Lab, kit: Harness, tenants: Sequence[Tenant], *, review: bool = False
) -> None:
    runs = [await kit.start(tenants[0], **lab.case_options(review=review))]
    runs += [await kit.start(tenant) for tenant in tenants[1:]]
    await lab.complete_all(kit, runs)


async def _cancelled_at(step: str, faults: Sequence[Fault], lab: Lab) -> str:
    victim, *others = _tenants(lab)
    when = f"cancelled just after {step}" + (f", with {as_code(faults)}" if faults else "")
    options: dict[str, Any] = {"restartable": bool(faults)}
    async with trial(
        lab, [victim, *others], when=when, faults=faults, step=step, losing=[victim], **options
    ) as kit:
        hold = kit.stub(step, tenant=victim).holds(after=True)
        run, *alongside = [await kit.start(tenant) for tenant in (victim, *others)]
        await lab.lead_to(kit, run, step, beside=alongside)
        await lab.cancel(run)
        await kit.settle()
        hold.remove()
        await lab.complete_all(kit, alongside)
        await run.ends()
    return step


async def _cancelled_while_waiting(what: str, lab: Lab) -> None:
    victim, *others = _tenants(lab)
    when, review = f"cancelled while it waits for {what}", what == "its review"
    reviewed = [victim] if review else []
    async with trial(lab, [victim, *others], when=when, reviewed=reviewed, losing=[victim]) as kit:
        run = await kit.start(victim, **lab.case_options(review=review))
        if not review:
            await kit.settle()
        elif not await run.reaches_review():
            lab.lacks(REVIEWS.code, REVIEWS.lack, REVIEWS.likely)
        await lab.cancel(run)
        await run.ends()
        await lab.complete_all(kit, [await kit.start(tenant) for tenant in others])


async def _crash_during_the_review(lab: Lab) -> None:
    victim, *others = _tenants(lab)
    when = "a crash while the review is open"
    async with trial(lab, [victim, *others], when=when, reviewed=[victim], restartable=True) as kit:
        runs = [await kit.start(victim, **lab.case_options(review=True))]
        if not await runs[0].reaches_review():
            lab.lacks(REVIEWS.code, REVIEWS.lack, REVIEWS.likely)
        await kit.crash(resume_with=2)
        await kit.settle()
        await lab.complete_all(kit, runs + [await kit.start(tenant) for tenant in others])


async def _same_request_twice(lab: Lab) -> None:
    victim, *others = _tenants(lab)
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
    async with trial(lab, lab.tenants, when=when, workflow_cache=size) as kit:
        await _run_together(lab, kit, lab.tenants)
