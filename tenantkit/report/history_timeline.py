"""A run's events as a timeline for a terminal."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import timedelta

from tenantkit.model.durations import format_duration
from tenantkit.model.history import Event, Run
from tenantkit.model.trace import Trace
from tenantkit.report.text import printable

_VALUE_WIDTH = 200


def timeline_lines(run: Run, *, show_values: bool = False) -> Iterator[str]:
    """A heading, then a line an event: its id, the time since the start, and what it concerns."""
    began = run.events[0].time
    yield printable(
        f"{run.source}: {run.workflow_type} {run.workflow_id or '(no workflow id)'}, {run.status}, "
        f"{len(run.events)} events from {began:%Y-%m-%d %H:%M:%S} UTC"
    )
    width = max(len(event.kind) for event in run.events)
    for event in run.events:
        elapsed = f"+{format_duration(event.time - began)}"
        line = f"{event.id:>6} {elapsed:>18}  {event.kind:<{width}}  {_subject(event)}"
        yield printable(line.rstrip())
        for value in event.values if show_values else ():
            text = value.unreadable or json.dumps(value.data, ensure_ascii=False)
            text = text if len(text) <= _VALUE_WIDTH else f"{text[:_VALUE_WIDTH]}…"
            yield printable(f"{'':<29}{value.role} {value.key}: {text}")


def trace_lines(trace: Trace, *, show_values: bool = False) -> Iterator[str]:
    """Each run's timeline, and under it the faults that were injected there."""
    for run in (run for run in trace.runs if run.events):
        yield from timeline_lines(run, show_values=show_values)
        for fault in (fault for fault in trace.faults if fault.run_id == run.run_id):
            elapsed = f"+{format_duration(max(fault.time - run.events[0].time, timedelta(0)))}"
            yield printable(f"{'fault':>6} {elapsed:>18}  {fault.kind} {fault.step or ''}".rstrip())
        yield ""
    if not trace.runs:
        yield "a trace in which no workflow ran\n"


def _subject(event: Event) -> str:
    parts = [f"local activity {event.name}" if event.local else event.name]
    if event.seconds is not None:
        parts.append(format_duration(event.seconds))
    if event.begun_by is None:
        parts.append(event.workflow_id and f"to {event.workflow_id}")
        if not event.kind.startswith("WorkflowTask"):
            parts.append(event.task_queue and f"on {event.task_queue}")
    elif not event.kind.startswith("WorkflowTask"):
        parts.append(f"(from {event.begun_by})")
    if event.attempt > 1:
        parts.append(f"attempt {event.attempt}")
    return " ".join(filter(None, parts))
