"""Whether the current activities still accept the arguments that old runs scheduled."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from temporalio.converter import DataConverter

from tenantkit.histories.history import History
from tenantkit.histories.runs import status_of
from tenantkit.model.verdict import Finding, Place
from tenantkit.sdk.compat import activity_context
from tenantkit.sdk.definitions import signature_of
from tenantkit.sdk.source_lines import format_line

_ENDS = ("completed", "failed", "timed_out", "canceled")


async def check_pending_steps(
    history: History,
    workers: Sequence[Mapping[str, Any]],
    *,
    at_every_wait: bool,
    show_values: bool,
) -> list[Finding]:
    """Check pending activities, or with `at_every_wait` all, since each was once pending."""
    findings: dict[str, Finding] = {}
    for event in _scheduled(history, at_every_wait):
        step = event.activity_task_scheduled_event_attributes
        name, queue = step.activity_type.name, step.task_queue.name
        nearest = sorted(workers, key=lambda worker: worker.get("task_queue") != queue)
        found = next(((w, a) for w in nearest for a in _named(w, name)), None)
        if found is None or name in findings:
            continue
        context = activity_context(
            history.namespace,
            history.workflow_id,
            history.workflow_type,
            name=name,
            task_queue=queue,
            step_id=step.activity_id,
        )
        converter = (found[0].get("data_converter") or DataConverter.default).with_context(context)
        if error := await _refusal(found[1], step.input.payloads, converter):
            code = getattr(inspect.unwrap(found[1]), "__code__", None)
            findings[name] = Finding(
                "replay/pending-step",
                f"activity {name} no longer accepts the arguments that a run scheduled it with: "
                f"{type(error).__name__}",
                places=(Place("found", history.workflow_id, history.run_id, event.event_id, name),),
                location=format_line((code.co_filename, code.co_firstlineno) if code else None),
                likely="an activity scheduled before the deploy may run on the new code: give new "
                "fields and parameters a default",
                detail=str(error.__cause__ or error)[:1000] if show_values else "",
                step=name,
            )
    return list(findings.values())


def _scheduled(history: History, every: bool) -> list[Any]:
    if not every and status_of(history) != "running":
        return []
    events = {}
    for event in history.events:
        which = event.WhichOneof("attributes") or ""
        if which == "activity_task_scheduled_event_attributes":
            events[event.event_id] = event
        elif not every and which in [f"activity_task_{end}_event_attributes" for end in _ENDS]:
            events.pop(getattr(event, which).scheduled_event_id, None)
    return list(events.values())


def _named(worker: Mapping[str, Any], name: str) -> Iterable[Any]:
    steps = worker.get("activities") or ()
    return (step for step in steps if (known := signature_of(step)) and known.name == name)


async def _refusal(
    step: Any, payloads: Sequence[Any], converter: DataConverter
) -> Exception | None:
    signature = signature_of(step)
    types = list(signature.arg_types or ()) if signature else []
    try:
        await converter.decode(payloads)
    except Exception:
        return None  # Not the activity's fault. The replay reports a missing codec.
    try:
        # As the SDK does, which applies types only when the counts match.
        args = await converter.decode(payloads, types if len(types) == len(payloads) else None)
        inspect.signature(step).bind(*args)
    except Exception as error:
        return error
    return None
