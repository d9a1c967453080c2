"""Choosing the steps whose every attempt is to hang."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from tenantkit.model.fault import Fault
from tenantkit.suites.engine.clean_runs import Baseline
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.recovery.endings import Ending

# A longer timeout over retries that never give up is a safety net, and no outage reaches it.
_LONGEST_OUTAGE = timedelta(days=7)
_MOST_ATTEMPTS = 10


async def hanging_steps(lab: Lab) -> list[Ending]:
    """With nothing to undo, a case that times out is as good as one that fails."""
    endings: dict[str, Ending] = {}
    for review in sorted({False, lab.can_review}):
        clean = await lab.baseline(lab.tenants[0], review=review)
        if any(effect.reversible for effect in clean.trace.effects):
            for ending in _hangs(clean, review):
                if not review or ending.step not in (await lab.baseline(lab.tenants[0])).steps:
                    endings[ending.step] = ending
    return list(endings.values())


def _hangs(clean: Baseline, review: bool) -> Iterator[Ending]:
    """Each step whose retries may meet a run's timeout, and one whose retries run out.

    The rest end as a permanent failure does, or are retried for ever, which is right.
    """
    options = {(one.run_id, one.step): one for one in clean.trace.step_options}
    tenant = clean.trace.cases[0].tenant
    uses: Counter[str] = Counter()
    bounded = []
    for call in clean.uses:
        uses[call.name] += 1
        if call.kind != "activity" or not (asked := options.get((call.run_id, call.name))):
            continue
        fault = Fault("hang", call.name, tenant=tenant, nth=uses[call.name], attempt=None)
        deadline, longest = clean.deadlines.get(call.run_id), asked.longest
        left = deadline - call.started if deadline else timedelta.max
        is_brief = 0 < asked.attempts <= _MOST_ATTEMPTS
        if longest is None and left > _LONGEST_OUTAGE:
            continue
        if longest is None or longest >= left.total_seconds():
            yield Ending(call.name, (fault,), review, stretch=timedelta(0) if is_brief else left)
        elif is_brief:
            bounded.append(Ending(call.name, (fault,), review))
    yield from bounded[len(bounded) // 2 :][:1]
