"""Controls that tell where a scenario's cases are."""

from __future__ import annotations

from collections.abc import Callable

from tenantkit.model.trace import Call
from tenantkit.runtime.cases import StartedCase as StartedCase
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.state.attempts import AttemptState
from tenantkit.runtime.state.diagnostics import lines_of_failure
from tenantkit.runtime.state.pending import PendingActivity
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.sdk.source_lines import format_line


def started_cases(kit: Harness) -> list[StartedCase]:
    """Every case so far, the refused ones too."""
    return list(kit._cases)


async def where_it_failed(case: StartedCase) -> str | None:
    """The user's `file:line` that raised the first of the errors which ended the case."""
    ending = await case.ending() if case.status == "failed" else None
    lines = lines_of_failure(ending) if isinstance(ending, BaseException) else []
    return format_line(lines[-1]) if lines else None


def has_ended(run: CaseHandle) -> bool:
    """Whether the case's workflow is known to have closed, or its turn to be done."""
    return run._has_ended


def has_closed(run: CaseHandle) -> bool:
    """Whether the case's workflow is known to have closed, even if the case is only a turn."""
    return run._run.latest.closed


def has_had_a_task(run: CaseHandle) -> bool:
    """Whether the case's workflow has begun to run."""
    return bool(run._run.tasks) or run._run.closed


def awaits_a_message(run: CaseHandle) -> bool:
    """Whether a fault holds a step of the case's tenant until a message comes."""
    return run._scenario.context.held.awaits_message(run._run.tenant)


def is_answered(run: CaseHandle) -> bool:
    """Whether the case is a turn that was seen to be done."""
    return run._record.is_answered


def opens_review(run: CaseHandle) -> Callable[[Call], bool]:
    """A test of whether a call has opened a review."""
    return run._opens_review


def first_run_id(run: CaseHandle) -> str:
    """The id of the run that the case began on."""
    return run._run.run_id


def rollovers(run: CaseHandle) -> int:
    """How often the case's workflow has continued as new."""
    return sum(member.workflow_id == run.workflow_id for member in run._run.family()) - 1


def has_open_task(run: CaseHandle) -> bool:
    """Whether the case's workflow has a workflow task open, for which a query would wait."""
    return run._run.latest.pending.task is not None


def has_lost_a_task(run: CaseHandle) -> bool:
    """Whether an idle case still has a workflow task open, which only a fault brings about."""
    is_open = (member.pending.task and not member.closed for member in run._run.family())
    return bool(run._scenario.state.recorder.faults) and any(is_open)


def is_recovering(run: CaseHandle) -> bool:
    """Whether a fault holds the case up."""
    state = run._scenario.state
    struck = {(fault.run_id, fault.step) for fault in state.recorder.faults}

    def is_delayed(member: LiveRun, step: PendingActivity) -> bool:
        last = state.attempts.last(member.run_id, step.activity_id)
        if last is None or last.state is AttemptState.HANDED_OFF:
            return False
        is_lost = last.state is AttemptState.LOST or last.call.status == "timed-out"
        return is_lost or (member.run_id, step.name) in struck

    return has_lost_a_task(run) or any(
        struck and any(is_delayed(member, step) for step in member.pending.activities.values())
        for member in run._run.family()
        if not member.closed
    )


def queued_activities(kit: Harness) -> set[tuple[str, str]]:
    """The run ids and step ids of the activities that no worker has taken yet."""
    runs = kit._scenario.state.runs.open()
    pending = {
        (run.run_id, step.activity_id) for run in runs for step in run.pending.activities.values()
    }
    return pending - {call.use for call in kit.calls()}
