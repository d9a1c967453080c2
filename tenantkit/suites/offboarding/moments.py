"""Deleting a tenant at each moment of an open case."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from tenantkit.checks.evidence import Evidence
from tenantkit.checks.offboarding.usual import Usual
from tenantkit.checks.offboarding.writes import storing_steps
from tenantkit.model.tenant import Tenant
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.controls.cases import has_ended
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.workers.stubs import Stub
from tenantkit.suites.engine.clean_runs import Baseline
from tenantkit.suites.engine.grouping import sweep_in_groups
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.engine.sweep import Unit
from tenantkit.suites.offboarding.trial import Trial

__tracebackhide__ = True

OPEN_CASES = Evidence(
    "open cases",
    "offboarding/no-evidence",
    "no case was still open when its tenant was deleted",
    "a case runs only local activities and waits for nothing, or start() awaits its end",
)
_WAITS = {"TimerStarted", "WorkflowExecutionSignaled", "WorkflowExecutionUpdateAccepted"}


@dataclass(frozen=True)
class _Moment:
    """A step in flight, or else a wait."""

    when: str
    step: str | None = None
    is_after_work: bool = False
    is_review: bool = False


async def delete_at_each_moment(lab: Lab, usual: Usual) -> None:
    """One deletion meets a case at each moment. Any that it does not clear is then tried alone."""
    clean = await lab.baseline(lab.tenants[0])
    moments = _moments_of(lab, clean)
    # A timer would outlast the holds on other cases, and a workflow's turns wait for each other.
    is_waiting = "TimerStarted" in _events(clean) or clean.trace.cases[0].is_turn
    groups = [[moment] for moment in moments] if is_waiting or not lab.skips_time else [moments]

    def alone(moment: _Moment) -> Unit[None]:
        trial = Trial(f"deleted {moment.when}", partial(_lead, [moment], []), usual)
        return Unit(trial.when, trial.run, step=moment.step)

    await sweep_in_groups(lab, groups, alone, partial(_together, usual))


def _events(clean: Baseline) -> set[str]:
    runs = clean.trace.runs_of(clean.trace.cases[0])
    return {event.kind for run in runs for event in run.events}


def _moments_of(lab: Lab, clean: Baseline) -> list[_Moment]:
    steps = list(dict.fromkeys(call.name for call in clean.uses if call.kind == "activity"))
    moments = [_Moment("at its case's first wait")] if _WAITS & _events(clean) else []
    moments += [_Moment(f"with {step} in flight", step) for step in steps]
    # No later step's moment has what the last one stores.
    storing = storing_steps(clean.trace) or steps
    moments += [
        _Moment(f"just after {s}", s, is_after_work=True) for s in steps[-1:] if s in storing
    ]
    moments += [_Moment("during its review", is_review=True)] if lab.can_review else []
    if local := sorted(set(clean.steps) - set(steps)):
        note = f"not tried in flight, since a local activity cannot wait: {', '.join(local)}"
        lab.add(Verdict("offboarding", notes=(note,)))
    return moments


async def _together(usual: Usual, moments: Sequence[_Moment], lab: Lab) -> dict[_Moment, None]:
    """Gives the moments that were reached."""
    reached: list[_Moment] = []
    cap = len(moments) or 1
    lab.tenants = [replace(t, max_concurrent=t.max_concurrent and cap) for t in lab.tenants]
    # The case that goes furthest starts first, so that no hold stops one that is to pass it.
    lead = partial(_lead, moments[::-1], reached)
    await Trial("deleted with a case at each step", lead, usual).run(lab)
    return dict.fromkeys(reached)


async def _lead(
    moments: Sequence[_Moment], reached: list[_Moment], lab: Lab, kit: Harness, tenant: Tenant
) -> list[Stub]:
    holds, runs = {}, {}
    for moment in moments:
        if moment.step:
            holds[moment] = lab.hold(kit, moment.step, timedelta(0), after=moment.is_after_work)
        run = runs[moment] = await kit.start(tenant, **lab.case_options(review=moment.is_review))
        if moment.step:
            await lab.lead_to(kit, run, moment.step)
        elif moment.is_review and not await run.reaches_review():
            lab.missed(f"{tenant.name}'s review never opened", "correct `reviews.options`")
    await kit.settle()
    for moment, run in runs.items():
        is_held = any(call.status == "running" for call in run.calls(moment.step))
        if is_held if moment.step else not has_ended(run):
            reached.append(moment)
    lab.add(Verdict("offboarding", examined={OPEN_CASES.what: len(reached)}))
    return list(holds.values())
