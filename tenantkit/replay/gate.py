"""Replaying histories in this process and judging each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from temporalio.api.history.v1 import HistoryEvent

from tenantkit.histories.history import History
from tenantkit.histories.payloads import Decoder
from tenantkit.histories.result import HistoryResult, ResultStatus
from tenantkit.model.verdict import Finding, Place
from tenantkit.replay.guesses import STAND_INS, Guess
from tenantkit.replay.judge import Judge
from tenantkit.replay.observe import Observation
from tenantkit.replay.rules import ReplayRules
from tenantkit.replay.session import Session
from tenantkit.replay.steps import broken_task, hides_ending, replayable

_START_SECONDS = 60


class ReplayGate:
    """Replays one history at a time against one worker's code. Use it with `async with`.

    `worker` holds keyword arguments for the SDK's `Replayer`, such as `workflows`.
    """

    def __init__(self, worker: Mapping[str, Any], rules: ReplayRules | None = None) -> None:
        self._worker = worker
        self._rules = rules or ReplayRules()
        self._session: Session | None = None
        self._stalled = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._close()

    @property
    def tainted(self) -> bool:
        """Whether a replay was given up on, so that its code may still be running."""
        return self._stalled

    async def replay(self, history: History) -> HistoryResult:
        """Replay a history. Whatever goes wrong with it is in the result."""
        rules = self._rules
        history = replace(history, workflow_id=history.workflow_id or rules.workflow_id)
        known = {
            "workflow_id": history.workflow_id,
            "namespace": history.namespace or rules.namespace or _implied_namespace(history),
        }
        events = replayable(history.events)
        if not events:
            return _unchecked(
                history,
                "nothing-to-replay",
                "the run has no completed workflow task, so no code has acted on it yet",
                "export it again once a worker has picked it up",
            )
        if misplaced := broken_task(events):
            return _unchecked(
                history,
                "refused",
                f"event {misplaced} breaks the order of a workflow task's events",
                "export it again; no server writes this, so the file was edited",
            )
        session = await self._session_for(known["namespace"] or STAND_INS["namespace"])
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
                whole=history.whole or len(events) < len(history.events),
                workflow_id=known["workflow_id"] or STAND_INS["workflow_id"],
                namespace=known["namespace"] or STAND_INS["namespace"],
            ),
            [Guess(field) for field, value in known.items() if not value],
            hides_ending(history.events),
        )
        await session.replay(seen, rules.timeout)
        self._stalled |= seen.stalled
        judge = Judge(seen, Decoder(session.converter), rules)
        await judge.judge()
        if len(events) < len(history.events):
            judge.notes.append(
                "events after the last completed workflow task have no code to verify"
            )
        return HistoryResult.of(
            history, _status(judge.findings), judge.findings, judge.notes, verified=judge.verified
        )

    async def _session_for(self, namespace: str) -> Session:
        session = self._session
        # The SDK tells codecs the replayer's namespace, and a codec's key may depend on it.
        if (
            session
            and not session.broken
            and (session.namespace == namespace or session.converter.payload_codec is None)
        ):
            return session
        await self._close()
        session = Session(self._worker, namespace)
        await session.start(_START_SECONDS)
        self._session = session
        return session

    async def _close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()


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


def _unchecked(history: History, code: str, message: str, likely: str) -> HistoryResult:
    place = Place("found", history.workflow_id, history.run_id, what=history.workflow_type)
    finding = Finding(
        f"replay/{code}", message, severity="inconclusive", places=(place,), likely=likely
    )
    return HistoryResult.of(history, "inconclusive", [finding], verified=0)


def _status(findings: list[Finding]) -> ResultStatus:
    if violations := [finding for finding in findings if finding.severity == "violation"]:
        return "drift" if violations[0].code.endswith("-drift") else "nondeterministic"
    if any(finding.fails for finding in findings):
        return "inconclusive"
    return "drift" if findings else "ok"
