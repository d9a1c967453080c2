"""Scenarios in which more cases want a permit than the cap allows."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import AsyncIterator
from dataclasses import replace

from tenantkit.checks.concurrency.check import check_concurrency, check_deadlock
from tenantkit.checks.topic import Check
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.harness import Harness
from tenantkit.sdk.definitions import step_name
from tenantkit.suites.concurrency.permits import Permits, cap_groups, fill
from tenantkit.suites.engine.clean_runs import Baseline, baseline_of, why_unclean
from tenantkit.suites.engine.lab import Lab, RuleEnded
from tenantkit.suites.engine.load import POLLS
from tenantkit.suites.engine.polling import giving_up_on_polls

__tracebackhide__ = True

OVER = 2
"""How many cases beyond the cap are started."""
_ROOM = 10


@contextlib.asynccontextmanager
async def counting(
    lab: Lab, clean: Baseline, *, is_judged: bool = True
) -> AsyncIterator[tuple[Harness, Permits]]:
    """A scenario that counts permits. A reconciler would disturb the cases held as it ends."""
    checks: list[Check] = [functools.partial(_judge, lab, clean)] if is_judged else []
    lab.topics.add("concurrency")
    async with lab.scenario(*checks, max_attempts=POLLS, reconciles=False) as kit:
        permits = Permits(lab, kit, clean)
        with giving_up_on_polls(kit, permits.cap, clean):
            yield kit, permits


async def contend(lab: Lab, clean: Baseline) -> tuple[Verdict, Verdict]:
    """Cases ask for a permit at the same moment. Gives the verdicts on the cap and on deadlock."""
    async with counting(lab, clean, is_judged=False) as (kit, permits):
        capped = step_name(permits.cap.step)
        earlier = itertools.takewhile(lambda step: step != capped, clean.steps)
        hold = permits.hold()
        gates = [kit.stub(step).holds() for step in earlier]
        runs = await fill(kit, cap_groups(lab)[0], OVER)
        for gate in gates:
            await kit.settle()
            gate.remove()
        await permits.admit(runs)
        await kit.checkpoint()
        hold.remove()
        await lab.complete_all(kit, runs)
    return _judge(lab, clean, kit.trace, lab.policy), check_deadlock(kit.trace, lab.policy)


async def deadlock_in(lab: Lab) -> Verdict | None:
    """The verdict, if cases block each other. Permits then look leaked, or wrongly declared."""
    _, verdict = await lab.run_once("deadlock", _look_for_deadlock)
    return verdict if verdict and verdict.status == "violated" else None


async def rule_out_deadlock(lab: Lab) -> Baseline:
    """End the rule if cases block each other. Otherwise gives the clean run."""
    if verdict := await deadlock_in(lab):
        lab.add(verdict)
        raise RuleEnded
    return await lab.baseline(cap_groups(lab)[0][0])


async def _look_for_deadlock(lab: Lab) -> Verdict:
    """The clean run has permits to spare, since a case may be too much for the cap by itself."""
    roomy = [
        replace(t, max_concurrent=t.max_concurrent and t.max_concurrent + _ROOM)
        for t in lab.tenants
    ]
    async with lab.scenario(tenants=roomy) as kit:
        await lab.run_case(kit, cap_groups(lab)[0][0])
    clean = baseline_of(kit.trace, kit.histories)
    return Verdict("concurrency") if why_unclean(clean) else (await contend(lab, clean))[1]


def _judge(lab: Lab, clean: Baseline, trace: Trace, policy: Policy) -> Verdict:
    """A lease or a timer need not outlast a step that is held beyond its own timeout."""
    cap = lab.adapter.concurrency
    assert cap is not None
    kinds = {event.kind for run in trace.runs for event in run.events}
    is_timed = cap.reclaim_after or kinds & {
        "ActivityTaskCancelRequested",
        "WorkflowExecutionTimedOut",
    }
    timeout = clean.timeouts.get(str(step_name(cap.step))) if is_timed else None
    return check_concurrency(trace, policy, timeout=timeout)
