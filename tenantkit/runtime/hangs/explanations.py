"""The findings for a wait that did not end, with the user's line where it stands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.state.attempts import AttemptState
from tenantkit.runtime.state.diagnostics import stack_of, stacks_of_activity_threads
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.timing.driver import Unreached
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.sdk.private import STACK_QUERY
from tenantkit.sdk.source_lines import users_frames
from tenantkit.unpatched import asyncio


async def unreached(context: ScenarioContext, run: LiveRun, what: str, why: Unreached) -> Finding:
    """For a run that only a message could wake."""
    waiting = ([member for member in run.family() if not member.closed] or [run.latest])[:4]
    location, frames = users_frames(await _stacks(context, waiting))
    held = [stub.name for stub in context.stubs.rules if stub.held]
    likely = "a signal or update that the test never sends, or a condition that nothing sets"
    if held and context.stubs.holds_give_way:
        why = Unreached(f"the suite is holding {held[0]}")
        likely = "a hook of the adapter's that waits for that step: have it return sooner"
    elif held:
        likely = f"the stub of {held[0]} is holding a call: release it first"
    elif down := context.pool.down_queues():
        likely = f"the workers of {', '.join(down)} are stopped: call kit.start_workers()"
    places = tuple(
        Place("waits", r.workflow_id, r.run_id, len(r.events), r.workflow_type) for r in waiting
    )
    idle = f"{run.workflow_type} has no timer or step left to wake it"
    for target in (target for one in waiting for target in one.pending.cancelling.values()):
        why = Unreached(f"the server has not answered its request to cancel {target}")
        likely = (
            "that workflow does not exist. A real server fails the request, and the time-skipping "
            "server never answers: start or stub the workflow, or use the dev server"
        )
    if why.gave_up is None:
        message = f"{what} will never come: {idle}"
        return Finding(
            "hang/waits-forever",
            message,
            places=places,
            location=location,
            likely=likely,
            detail=frames,
        )
    return Finding(
        "hang/gave-up",
        f"gave up waiting for {what}: {idle}, and {why.gave_up}",
        severity="inconclusive",
        places=places,
        location=location,
        likely=f"{likely}. If it only takes longer, raise `timeout`",
        detail=frames,
    )


async def overdue(
    context: ScenarioContext,
    what: str | None,
    limit: str,
    busy: Sequence[str],
    task: asyncio.Task[Any],
) -> Finding:
    """For a wait that has used up one of its limits, or with no `what` for the test itself."""
    state, at_work = context.state, (AttemptState.WORKING, AttemptState.GIVEN_UP)
    working = [attempt for attempt in state.attempts.live() if attempt.state in at_work]
    tasks = [attempt.task for attempt in working if attempt.task]
    for attempt in state.attempts.live():
        tasks += [one for one in attempt.completers if isinstance(one, asyncio.Task)]
    stack = "".join(stack_of(one) for one in tasks[:3] if one is not task)
    if state.runs.activating or any(attempt.threaded for attempt in working):
        stack += stacks_of_activity_threads()
    if not users_frames(stack)[0] and what:
        stack = await _stacks(context, state.runs.open()[:3])
    location, frames = users_frames(stack if users_frames(stack)[0] else stack_of(task))
    return Finding(
        "hang/deadline",
        f"{what or 'the test'} did not finish: gave up after {limit}",
        severity="inconclusive",
        location=location,
        detail="".join(f"{line}\n" for line in busy[:10]) + frames,
    )


async def _stacks(context: ScenarioContext, runs: Sequence[LiveRun]) -> str:
    async def stack(run: LiveRun) -> str:
        if context.pool.queues().state(run.namespace, run.pending.queue, "workflow") != "polled":
            return ""
        try:
            async with asyncio.timeout(context.state.limits.clean_up):
                return str(await context.server.handle(run).query(STACK_QUERY))
        except Exception:
            return ""

    return "\n".join(await asyncio.gather(*map(stack, runs)))
