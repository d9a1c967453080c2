"""A trace as OpenTelemetry spans, on virtual time."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span, StatusCode, Tracer, set_span_in_context

from tenantkit.checks.destinations import Flow, flows_of
from tenantkit.checks.owners import Owners
from tenantkit.model.errors import UsageError
from tenantkit.model.history import Run, Value
from tenantkit.model.outside import address_of
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Call, FaultRecord, Trace
from tenantkit.report.happenings import ENDED_BADLY, Happening, happenings_of

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def record_spans(trace: Trace, policy: Policy, tracer: Tracer, *, show_values: bool) -> None:
    """Start and end a span for each run, step, attempt, wait, fault and outside call."""
    recorder = _Recorder(trace, policy.with_regions(trace.queues), tracer, show_values)
    for run in sorted((run for run in trace.runs if run.events), key=lambda r: r.events[0].time):
        recorder.run(run)
    for fault in trace.faults:
        recorder.fault(fault)
    for flow in flows_of(trace, policy):
        recorder.outside_call(flow)


class _Recorder:
    def __init__(self, trace: Trace, policy: Policy, tracer: Tracer, show_values: bool) -> None:
        self._policy = policy
        self._tracer = tracer
        self._show_values = show_values
        self._ended = trace.ended
        self._owners = Owners(trace, policy)
        self._calls = trace.calls_by_run
        self._spans: dict[tuple[object, ...], tuple[Span | None, Mapping[str, Any]]] = {}
        """By run id, or by run id, step id and attempt; each with the attributes it hands down."""

    def run(self, run: Run) -> None:
        calls, first, last = self._calls.get(run.run_id, []), run.events[0], run.events[-1]
        owner = self._owners.of(run)
        tenant = owner.name if owner else run.tenant or next((c.tenant for c in calls), None)
        end = max(last.time, self._ended or last.time) if run.status == "running" else last.time
        handed_down = {
            "tenantkit.tenant": tenant,
            "tenantkit.region": self._region(run.namespace, run.task_queue),
            "temporal.namespace": run.namespace,
            "temporal.workflow_id": run.workflow_id,
            "temporal.run_id": run.run_id,
            "temporal.task_queue": run.task_queue,
            # The SDK's own spans have these, so one search finds both.
            "temporalWorkflowID": run.workflow_id,
            "temporalRunID": run.run_id,
        }
        origin = self._spans.get((run.parent_run_id or run.previous_run_id,))
        span = self._span(
            ("run", run.workflow_type, first.time, end),
            origin[0] if origin else None,
            {**handed_down, "tenantkit.status": run.status},
            (*first.values, *(last.values if last is not first else ())),
            failed=run.status in ENDED_BADLY,
        )
        if run.run_id:
            self._spans[run.run_id,] = span, handed_down
        attempts = defaultdict[str, list[Call]](list)
        for call in calls:
            attempts[call.step_id].append(call)
        busy_until = first.time
        for one in happenings_of(run, calls):
            if one.kind == "step":
                tried = attempts.pop(one.step_id, None) or _last_attempt(run, one)
                self._step(one, tried, span, handed_down, end)
            elif one.kind == "timer":
                self._span(("wait", one.label, one.began, one.ended or end), span, handed_down)
            elif one.kind == "message" and not one.is_sent:
                wait = ("wait", f"wait for {one.label}", min(busy_until, one.began), one.began)
                self._span(wait, span, handed_down, one.values)
            if one.kind != "timer":
                busy_until = max(busy_until, one.ended or end)

    def fault(self, fault: FaultRecord) -> None:
        parent, handed_down = self._spans.get((fault.run_id,), (None, {}))
        name = f"{fault.kind} {fault.step or ''}".strip()
        self._span(("fault", name, fault.time, fault.time), parent, handed_down)

    def outside_call(self, flow: Flow) -> None:
        call = flow.call
        within = self._spans.get((call.run_id, call.step_id, call.attempt))
        parent, handed_down = within or self._spans.get((call.run_id,), (None, {}))
        # A URL's path, like an error's text, may hold a customer's data.
        host = f"{call.destination.partition('://')[0]}://{address_of(call.destination)}"
        attributes = {
            **handed_down,
            "tenantkit.region": flow.region,
            "tenantkit.destination": call.destination if self._show_values else host,
            "tenantkit.error": self._show_values and call.error,
        }
        what = ("outside-call", call.operation or call.kind, call.time, call.time)
        self._span(what, parent, attributes, call.values, failed=call.error is not None)

    def _step(
        self,
        step: Happening,
        attempts: Sequence[Call],
        run: Span,
        handed_down: Mapping[str, Any],
        run_end: datetime,
    ) -> None:
        end = step.ended or run_end
        if step.task_queue:
            region = self._region(step.namespace, step.task_queue)
            where = {"tenantkit.region": region, "temporal.task_queue": step.task_queue}
            handed_down = {**handed_down, **where}
        what = ("step", step.label, step.began, end)
        span = self._span(what, run, handed_down, step.values, failed=step.failed)
        for call in attempts:
            attributes = {
                **handed_down,
                "tenantkit.attempt": call.attempt,
                "tenantkit.status": call.status,
                "tenantkit.stubbed": call.stubbed,
                "tenantkit.error": self._show_values and call.error,
            }
            what = ("attempt", f"{step.label} attempt", call.started, call.ended or end)
            own = self._span(what, span, attributes, failed=call.status in ENDED_BADLY)
            self._spans[call.run_id, call.step_id, call.attempt] = own, handed_down

    def _span(
        self,
        what: tuple[str, str, datetime, datetime],
        parent: Span | None,
        attributes: Mapping[str, Any],
        values: Iterable[Value] = (),
        *,
        failed: bool = False,
    ) -> Span:
        kind, name, began, ended = what
        attributes = {"tenantkit.kind": kind, **attributes}
        for value in values if self._show_values else ():
            text = value.unreadable or json.dumps(value.data, default=str)
            attributes[f"tenantkit.{value.role}.{value.key}"] = text
        span = self._tracer.start_span(
            _encodable(name),
            set_span_in_context(parent, Context()) if parent else Context(),
            attributes={_encodable(k): _encodable(v) for k, v in attributes.items() if v},
            start_time=_nanoseconds(began),
        )
        if failed:
            span.set_status(StatusCode.ERROR)
        span.end(_nanoseconds(max(began, ended)))
        return span

    def _region(self, namespace: str, queue: str) -> str | None:
        with contextlib.suppress(UsageError):  # The residency check reports such a policy.
            return self._policy.region(namespace, queue)
        return None


def _last_attempt(run: Run, step: Happening) -> list[Call]:
    """A history holds no earlier one."""
    events = (run.events[number - 1] for number in step.events)
    status: Any = "completed" if step.completed else "failed" if step.failed else "running"
    return [
        Call(name=step.label, attempt=e.attempt, started=e.time, ended=step.ended, status=status)
        for e in events
        if e.kind == "ActivityTaskStarted"
    ]


def _encodable(value: Any) -> Any:
    """One lone surrogate would fail a whole batch."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _nanoseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000
