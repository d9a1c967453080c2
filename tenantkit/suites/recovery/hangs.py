"""Choosing the steps whose every attempt is to hang."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from tenantkit.checks.steps import is_step
from tenantkit.model.policy import Step
from tenantkit.suites.engine.clean_runs import Baseline
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.recovery.endings import Ending

# A longer timeout over retries that never give up is a safety net, and no outage reaches it.
_LONGEST_OUTAGE = timedelta(days=7)
_MOST_ATTEMPTS = 10


async def hanging_steps(lab: Lab) -> list[Ending]:
    """With nothing to undo, a case that times out is as good as one that fails."""
    endings: dict[tuple[str, str], Ending] = {}
    for review in lab.review_choices:
        clean = await lab.baseline(lab.tenants[0], review=review)
        if any(effect.reversible for effect in clean.trace.effects):
            for ending in _hangs(clean, review, lab.policy.commit_step):
                if not review or ending.step not in (await lab.baseline(lab.tenants[0])).steps:
                    endings[ending.step, ending.faults[0].kind] = ending
    return list(endings.values())


def _hangs(clean: Baseline, review: bool, commit: Step | None) -> Iterator[Ending]:
    """Each step whose retries may meet a run's timeout, and one whose retries run out.

    The rest end as a permanent failure does, or are retried for ever, which is right. A `commit`
    step also does its work on each attempt, and the workflow never hears so.
    """
    options = {(one.run_id, one.step): one for one in clean.trace.step_options}
    bounded = []
    for first, call in clean.faults("hang").items():
        if call.kind != "activity" or not (asked := options.get((call.run_id, call.name))):
            continue
        fault = replace(first, attempt=None)
        deadline, longest = clean.deadlines.get(call.run_id), asked.longest
        left = deadline - call.started if deadline else timedelta.max
        is_brief = 0 < asked.attempts <= _MOST_ATTEMPTS
        if is_brief and commit is not None and is_step(call, commit):
            yield Ending(call.name, (replace(fault, kind="lose-ack"),), review)
        if longest is None and left > _LONGEST_OUTAGE:
            continue
        if longest is None or longest >= left.total_seconds():
            yield Ending(call.name, (fault,), review, stretch=timedelta(0) if is_brief else left)
        elif is_brief:
            bounded.append(Ending(call.name, (fault,), review))
    yield from bounded[len(bounded) // 2 :][:1]
