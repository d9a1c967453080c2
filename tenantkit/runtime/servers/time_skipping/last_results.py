"""Workaround: the server ignores a start request's last completion result. A real one keeps it."""

from __future__ import annotations

from typing import Any

from temporalio.api.common.v1 import Payload, Payloads

from tenantkit.model.refs import WorkflowRef
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState


class LastResults:
    """Puts each back into its workflow's first activation, and into its first event."""

    def __init__(self, state: ScenarioState) -> None:
        self._state = state
        self._sent: dict[WorkflowRef, tuple[Payloads, list[Payload]]] = {}

    async def note_start(self, request: Any) -> None:
        """Keep it as it was sent, and as the workflow will get it: past the codec."""
        key, sent = (
            WorkflowRef(request.namespace, request.workflow_id),
            request.last_completion_result,
        )
        self._sent.pop(key, None)
        if sent.payloads:
            codec = self._state.converter(*key).payload_codec
            self._sent[key] = (
                sent,
                list(await codec.decode(sent.payloads) if codec else sent.payloads),
            )

    def restore_job(self, run: LiveRun, start: Any) -> None:
        """For the job that starts a run."""
        known = self._sent.get(run.workflow)
        if known and not start.continued_from_execution_run_id:
            start.last_completion_result.payloads.extend(known[1])

    def restore_event(self, request: Any, response: Any) -> None:
        """For a page of a history."""
        known = self._sent.get(WorkflowRef(request.namespace, request.execution.workflow_id))
        for event in response.history.events[:1] if known else ():
            start = event.workflow_execution_started_event_attributes
            if known and event.event_id == 1 and not start.continued_execution_run_id:
                start.last_completion_result.CopyFrom(known[0])
