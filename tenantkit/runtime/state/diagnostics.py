"""Saying why a scenario cannot go on, in terms of the user's code."""

from __future__ import annotations

import copy
import inspect
import traceback
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.history.v1 import HistoryEvent
from temporalio.converter import DataConverter

from tenantkit.model.errors import did_you_mean
from tenantkit.model.fault import BAD_RESULTS, INJECTED
from tenantkit.model.trace import FaultRecord
from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.state.runs import LiveRun, line_of_step
from tenantkit.sdk.private import DEADLOCK, NONDETERMINISM, STALLS_IN_A_ROW, awaited_frames
from tenantkit.sdk.source_lines import (
    Line,
    format_line,
    is_projects,
    is_sdks,
    is_users,
    line_in_trace,
    users_frames,
)
from tenantkit.sdk.threads import thread_stacks
from tenantkit.unpatched import asyncio

# The server fails a task for these reasons in the normal course of things, and retries it.
_ROUTINE = ("UNHANDLED_COMMAND", "RESET_", "FORCE_CLOSE", "FAILOVER")


def caller() -> str:
    """The `file:line` of the user's code that called into the harness."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if is_users(frame.f_code.co_filename):
            return format_line((frame.f_code.co_filename, line)) or ""
    return ""


def stack_of(task: asyncio.Task[Any]) -> str:
    """Where a task waits, as a traceback prints it."""
    frames = ((frame, frame.f_lineno) for frame in awaited_frames(task))
    return "".join(traceback.StackSummary.extract(frames).format())


def stacks_of_activity_threads() -> str:
    """Where the threads that the SDK has lent to the user's code are now."""
    summaries = (traceback.StackSummary.extract(reversed(s)) for s in thread_stacks().values())
    lent = (one for one in summaries if any(is_sdks(frame.filename) for frame in one))
    return "".join(text for summary in lent for text in summary.format())


class FailedTask(NamedTuple):
    """A workflow task that failed, and whether the SDK took it for deadlocked."""

    finding: Finding
    is_deadlock: bool


async def failed_task(
    run: LiveRun, event: HistoryEvent, converter: DataConverter, faults: Sequence[FaultRecord]
) -> FailedTask | None:
    """What a failed workflow task means, unless it is routine or the test's own doing."""
    attributes = event.workflow_task_failed_event_attributes
    cause = WorkflowTaskFailedCause.Name(attributes.cause)
    if attributes.failure.source == INJECTED or any(routine in cause for routine in _ROUTINE):
        return None
    error = await converter.decode_failure(copy.deepcopy(attributes.failure))
    finding = task_failure(run, error, event.event_id, cause, faults)
    return FailedTask(finding, is_deadlock=DEADLOCK in str(error))


def lines_of_failure(error: BaseException | None) -> list[Line]:
    """Where a failure from the server was raised, and then where each of its causes was."""
    return [line for _, stack in _stack_traces(error) if (line := line_in_trace(stack))]


def _stack_traces(error: BaseException | None) -> Iterator[tuple[BaseException, str]]:
    while error is not None:
        yield error, getattr(getattr(error, "failure", None), "stack_trace", "")
        error = error.__cause__


def task_failure(
    run: LiveRun,
    error: BaseException | None,
    event_id: int | None = None,
    cause: str = "",
    faults: Sequence[FaultRecord] = (),
) -> Finding:
    """The finding for the error with which a workflow task failed."""
    summary, detail = str(error), ""
    lines = lines_of_failure(error)
    for link, stack in _stack_traces(error):
        detail += f"{users_frames(stack)[1]}{'caused by ' if detail else ''}{link}\n"
    own = [line for line in lines if is_projects(line[0])]
    if not run.lines.keys() - {""}:  # It may have been given what it cannot start with.
        caller = run.parent.lines.get(run.workflow_type) if run.parent else None
        own += filter(None, [run.continued_at, caller])
    likely = "Temporal retries the task forever: fix the code, or raise ApplicationError to fail"
    if any(fault.kind in BAD_RESULTS for fault in faults):
        likely = "the workflow cannot survive the malformed result that the test injected"
    if "NON_DETERMINISTIC" in cause or NONDETERMINISM in summary:
        likely = "the workflow's code no longer matches its history: use workflow.patched"
    return Finding(
        "hang/workflow-task-failed",
        f"{run.workflow_type} cannot go on: {summary.splitlines()[0] if summary else cause}",
        places=(Place("found", run.workflow_id, run.run_id, event_id, "workflow task"),),
        location=format_line(next(iter(own + lines), None)) or run.started_at,
        likely=likely,
        detail=detail,
    )


def repeated_stalls(run: LiveRun) -> Finding | None:
    """The finding for a workflow task that the SDK keeps taking for a deadlock, once it is due."""
    finding = run.stall or Finding(
        "hang/workflow-task-failed",
        f"{run.workflow_type} cannot go on: the SDK takes its workflow task for a deadlock",
        places=(Place("found", run.workflow_id, run.run_id, None, "workflow task"),),
        likely="a loop that never awaits, or a blocking call that belongs in an activity",
    )
    if min(run.stalls, run.proven_stalls) >= STALLS_IN_A_ROW:
        return finding
    if run.stalls - run.proven_stalls < STALLS_IN_A_ROW:
        return None
    return Finding(
        "hang/deadline",
        f"{run.workflow_type}'s workflow task did not finish: gave up after the SDK had taken it "
        f"for a deadlock {run.stalls} times in a row",
        severity="inconclusive",
        places=finding.places,
        location=finding.location,
        likely="an overloaded machine, or workflow code that sleeps or does I/O in a loop",
        detail=finding.detail,
    )


def unknown_endpoint(run: LiveRun, name: str, operation: str, known: Collection[str]) -> Finding:
    """The finding for a Nexus operation whose endpoint the server does not have."""
    return Finding(
        "hang/unknown-endpoint",
        f"{run.workflow_type} calls the Nexus endpoint {name!r}, which does not exist."
        f"{did_you_mean(name, known)}",
        places=(Place("found", run.workflow_id, run.run_id, None, operation),),
        location=line_of_step(run, operation),
        likely=f"declare it with nexus_endpoints={{{name!r}: TASK_QUEUE}}, "
        f"or stub the operation with kit.stub({operation!r})",
    )


def unregistered(
    kind: str, name: str, queue: str, known: Collection[str], at: Place, by: LiveRun | None
) -> Finding:
    """The finding for an activity or workflow that no worker on its queue has."""
    return Finding(
        "hang/unregistered-activity" if kind == "activity" else "hang/unregistered-workflow",
        f"no worker on {queue} has the {kind} {name}.{did_you_mean(name, known)}",
        places=(at,),
        location=line_of_step(by, name),
        likely=f"register it or stub it; the workers have {', '.join(sorted(known)) or 'none'}",
    )


def unpolled_queue(
    run: LiveRun, event_id: int, name: str, queue: str, polled: Collection[str]
) -> Finding:
    """The finding for a task on a queue without a worker."""
    return Finding(
        "hang/unpolled-queue",
        f"no worker takes {name} from task queue {queue}.{did_you_mean(queue, polled)}",
        places=(Place("found", run.workflow_id, run.run_id, event_id, name),),
        location=line_of_step(run, name) or line_of_step(run.parent, name),
        likely=f"add a worker for it, or stub the step; workers poll {', '.join(sorted(polled))}",
    )


def endless_retry(
    step: Place, failures: int, stack_trace: str, error: str, otherwise_at: str | None
) -> Finding:
    """The finding for an activity that keeps failing under a policy that never gives up."""
    location, frames = users_frames(stack_trace)
    return Finding(
        "hang/endless-retry",
        f"{step.what} has failed {failures} times, and its retry policy never gives up",
        places=(step,),
        location=location or otherwise_at,
        detail=frames + error,
    )


def endless_operation(run: LiveRun, name: str, attempts: int, error: str) -> Finding:
    """The finding for a Nexus operation whose handler keeps failing, which the server retries."""
    return Finding(
        "hang/endless-retry",
        f"the Nexus operation {name} has failed {attempts} times, and the server retries it still",
        places=(Place("found", run.workflow_id, run.run_id, None, name),),
        location=line_of_step(run, name),
        likely="fix its handler, raise OperationError there, or set schedule_to_close_timeout",
        detail=error,
    )
