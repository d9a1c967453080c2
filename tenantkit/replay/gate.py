"""Replaying histories in this process and judging each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Self

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import WorkflowHistory

from tenantkit.histories.history import History
from tenantkit.histories.payloads import Decoder
from tenantkit.histories.problem import ReadError, Unreadable
from tenantkit.histories.result import HistoryResult, ResultStatus
from tenantkit.histories.runs import reset_in, status_of
from tenantkit.histories.structure import check_structure
from tenantkit.model.verdict import Finding, Place, Severity
from tenantkit.replay.guesses import STAND_INS, Guess
from tenantkit.replay.judge import Judge
from tenantkit.replay.observe import Observation
from tenantkit.replay.pairing import broken_task, hides_ending, replayable
from tenantkit.replay.pending_steps import check_pending_steps
from tenantkit.replay.rules import ReplayRules
from tenantkit.replay.selection import (
    at_last_wait,
    has_unseen_signal,
    is_failing,
    why_set_aside,
    with_next_task,
)
from tenantkit.replay.session import Session
from tenantkit.sdk.definitions import step_name
from tenantkit.sdk.private import STALLS_IN_A_ROW

_START_SECONDS = 60


class ReplayGate:
    """Replays one history at a time against one worker's code. Use it with `async with`.

    `worker` holds keyword arguments for the SDK's `Replayer`, such as `workflows`.
    """

    at_every_wait = False
    """If true, check a deploy at every point where the run waited, not only the latest."""

    def __init__(self, worker: Mapping[str, Any], rules: ReplayRules | None = None) -> None:
        self._workers: Sequence[Mapping[str, Any]] = worker.get("workers") or [worker]
        self.rules = rules or ReplayRules()
        self.around_code: Callable[[], AbstractContextManager[None]] = nullcontext
        """Entered on the workflow's thread, around each activation but an eviction."""
        self._sessions: dict[int, Session] = {}
        self._stalled = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._close()

    @property
    def tainted(self) -> bool:
        """Whether a replay timed out and was abandoned, so its code may still be running."""
        return self._stalled

    async def replay(self, history: History | WorkflowHistory) -> HistoryResult:
        """Replay a history. Problems with it are reported in the result, not raised."""
        if isinstance(history, WorkflowHistory):
            try:
                history = _from_sdk(history)
            except ReadError as error:
                return Unreadable.because(error, history.workflow_id).as_result()
        history = replace(
            history,
            workflow_id=history.workflow_id or self.rules.workflow_id,
            namespace=history.namespace or self.rules.namespace or _implied_namespace(history),
        )
        if reason := why_set_aside(history, self.rules):
            return _unchecked(history, *reason, severity="warning")
        result = await self._replay(history, is_failing(history) or has_unseen_signal(history))
        codes = {finding.code for finding in result.findings if finding.fails}
        is_closed = status_of(history) != "running"
        if self.at_every_wait and is_closed and codes == {"replay/nondeterminism"}:
            # No run waits after its last task, so a change only in that task breaks no open run.
            waiting = await self._replay(replace(history, events=at_last_wait(history)), True)
            if not waiting.exit_status:
                note = "the code differs only after the run's last wait"
                result = replace(waiting, events=result.events, notes=(note,))
        if result.exit_status == 2:
            return result
        options = {"at_every_wait": self.at_every_wait, "show_values": self.rules.show_values}
        findings = (*result.findings, *await check_pending_steps(history, self._workers, **options))
        return replace(result, findings=findings, status=_status(findings))

    async def _replay(self, history: History, runs_next_task: bool) -> HistoryResult:
        result = await self._replay_once(history, runs_next_task)
        # A starved machine looks like a deadlock too, but seldom several times in a row.
        for _ in range(STALLS_IN_A_ROW - 1):
            if any(finding.code == "replay/workflow-stuck" for finding in result.findings):
                again = await self._replay_once(history, runs_next_task)
                result = result if again.exit_status == 2 else again
        return result

    async def _replay_once(self, history: History, runs_next_task: bool) -> HistoryResult:
        rules = self.rules
        workflow_id = history.workflow_id or STAND_INS["workflow_id"]
        namespace = history.namespace or STAND_INS["namespace"]
        recorded = replayable(history.events)
        events = with_next_task(history.events) if runs_next_task else recorded
        if misplaced := broken_task(events):
            return _unchecked(
                history,
                "refused",
                f"event {misplaced} breaks the order of a workflow task's events",
                "export it again; no server writes this, so the file was edited",
            )
        session = await self._session_for(history, namespace)
        if not session.types & {history.workflow_type, None}:
            return _unchecked(
                history,
                "unregistered-type",
                f"no workflow of type {history.workflow_type} was given",
                "add its module with --workflows; these were given: "
                + ", ".join(sorted(filter(None, session.types))),
            )
        events[0] = _with_run_id(events[0], history.run_id)
        seen = Observation(
            replace(
                history,
                events=events,
                whole=history.whole or len(recorded) < len(history.events),
                workflow_id=workflow_id,
                namespace=namespace,
            ),
            [Guess(field) for field in STAND_INS if not getattr(history, field)],
            hides_ending(history.events),
            next_task=len(events) if runs_next_task else None,
            is_failing=is_failing(history),
            has_interceptors=session.has_interceptors,
            around_code=self.around_code,
        )
        await session.replay(seen, rules.timeout)
        self._stalled |= seen.stalled
        judge = Judge(seen, Decoder(session.converter), rules)
        await judge.judge()
        if seen.is_failing and not any(finding.fails for finding in judge.findings):
            judge.notes.append("the workflow task that the run is stuck on no longer fails")
        elif len(events) < len(history.events):
            judge.notes.append("events after the last completed workflow task were not verified")
        verified = min(judge.verified, len(recorded))
        return HistoryResult.of(
            history, _status(judge.findings), judge.findings, judge.notes, verified=verified
        )

    async def _session_for(self, history: History, namespace: str) -> Session:
        number = max(range(len(self._workers)), key=lambda n: _fit(self._workers[n], history))
        session = self._sessions.get(number)
        # The SDK tells codecs the replayer's namespace, and a codec's key may depend on it.
        if (
            session
            and not session.broken
            and (session.namespace == namespace or session.converter.payload_codec is None)
        ):
            return session
        if session:
            await self._sessions.pop(number).close()
        session = Session(self._workers[number], namespace)
        await session.start(_START_SECONDS)
        self._sessions[number] = session
        return session

    async def _close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()


def _fit(worker: Mapping[str, Any], history: History) -> tuple[bool, bool, bool]:
    names = {step_name(flow) for flow in worker.get("workflows") or ()}
    queue = history.events[0].workflow_execution_started_event_attributes.task_queue.name
    has_type = bool(names & {history.workflow_type, None})
    return has_type, bool(names), worker.get("task_queue") == queue


def _from_sdk(history: WorkflowHistory) -> History:
    events = list(history.events)
    check_structure(events)
    start = events[0].workflow_execution_started_event_attributes
    run_id = reset_in(events)[1] or start.original_execution_run_id
    workflow_id = history.workflow_id
    return History(events=events, source=workflow_id, workflow_id=workflow_id, run_id=run_id)


def _implied_namespace(history: History) -> str:
    """A Python workflow's parent, children and peers are in its own namespace."""
    for event in history.events:
        if event.HasField("start_child_workflow_execution_initiated_event_attributes"):
            return event.start_child_workflow_execution_initiated_event_attributes.namespace
        if event.HasField("signal_external_workflow_execution_initiated_event_attributes"):
            return event.signal_external_workflow_execution_initiated_event_attributes.namespace
        if event.HasField("request_cancel_external_workflow_execution_initiated_event_attributes"):
            cancel = event.request_cancel_external_workflow_execution_initiated_event_attributes
            return cancel.namespace
    return history.events[0].workflow_execution_started_event_attributes.parent_workflow_namespace


def _with_run_id(start: HistoryEvent, run_id: str) -> HistoryEvent:
    """The SDK's core takes the run id from here."""
    if start.workflow_execution_started_event_attributes.original_execution_run_id:
        return start
    copy = HistoryEvent()
    copy.CopyFrom(start)
    copy.workflow_execution_started_event_attributes.original_execution_run_id = run_id or "unknown"
    return copy


def _unchecked(
    history: History, code: str, message: str, likely: str, severity: Severity = "inconclusive"
) -> HistoryResult:
    place = Place("found", history.workflow_id, history.run_id, what=history.workflow_type)
    finding = Finding(f"replay/{code}", message, severity=severity, places=(place,), likely=likely)
    return HistoryResult.of(history, "inconclusive", [finding], verified=0)


def _status(findings: Sequence[Finding]) -> ResultStatus:
    if violations := [finding for finding in findings if finding.severity == "violation"]:
        return "drift" if violations[0].code.endswith("-drift") else "nondeterministic"
    if any(finding.fails for finding in findings):
        return "inconclusive"
    return "drift" if findings else "ok"
