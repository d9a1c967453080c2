"""Saving histories in a form that the SDK and Temporal's other tools also load."""

from __future__ import annotations

import hashlib
import json
import re
from pathlib import Path

from google.protobuf.json_format import MessageToDict

from tenantkit.histories.history import History
from tenantkit.histories.runs import kind_of, step_name
from tenantkit.model.errors import UsageError
from tenantkit.model.files import write_file

FORMAT = 1
"""The version of the `tenantkit` block that a saved history has beside its events."""


def record_history(history: History, folder: Path) -> Path | None:
    """Save a history unless the folder has one that took the same path through the workflow.

    Returns the new file, or None. An old history is the regression test, so it is never
    overwritten. A run with no completed workflow task proves nothing on replay, and is not saved.
    """
    if not any(e.HasField("workflow_task_completed_event_attributes") for e in history.events):
        return None
    file = folder / f"{safe_name(history.workflow_type)}-{_path_digest(history)}.json"
    return file if not file.exists() and write_history(history, file, overwrite=False) else None


def write_history(history: History, file: Path, *, overwrite: bool) -> bool:
    """Write the whole file or nothing. False if it exists and may not be overwritten."""
    try:
        write_file(file, history_json(history), overwrite=overwrite)
    except OSError as error:
        if isinstance(error, FileExistsError) and file.exists():
            return False
        raise UsageError(f"cannot write {file}: {error.strerror}") from None
    return True


def history_json(history: History) -> str:
    """The saved form: Temporal's JSON, one event a line, after the ids that events omit."""
    events = [MessageToDict(event) for event in history.events]
    if history.workflow_id:
        # The time-skipping server leaves the id out, and other tools look for it here.
        events[0]["workflowExecutionStartedEventAttributes"]["workflowId"] = history.workflow_id
    about = {
        "format": FORMAT,
        "workflowId": history.workflow_id,
        "runId": history.run_id,
        "namespace": history.namespace,
        "lossy": history.lossy,
    }
    lines = ",\n".join(f"    {json.dumps(event)}" for event in events)
    return f'{{\n  "tenantkit": {json.dumps(about)},\n  "events": [\n{lines}\n  ]\n}}\n'


def safe_name(text: str) -> str:
    """A short piece of a file name that is legal everywhere. Different texts may share one."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:80].strip("_-") or "workflow"


def _path_digest(history: History) -> str:
    """What the workflow did, in order, and what happened to it, in any order.

    Ids, payloads, times and the order in which parallel steps finish differ between two runs of
    one test, so they are left out.
    """
    did: list[str] = []
    happened: set[str] = set()
    names: dict[int, str] = {}
    for event in history.events:
        kind, which = kind_of(event.event_type), event.WhichOneof("attributes")
        if which is None or kind.startswith("WorkflowTask") or kind == "ActivityTaskStarted":
            continue
        attributes = getattr(event, which)
        name = names[event.event_id] = step_name(event) or names.get(
            getattr(attributes, "scheduled_event_id", 0), ""
        )
        if "workflow_task_completed_event_id" in attributes.DESCRIPTOR.fields_by_name:
            did.append(f"{kind} {name}")
        else:
            happened.add(f"{kind} {name}")
    path = json.dumps([history.workflow_type, did, sorted(happened)])
    return hashlib.sha256(path.encode()).hexdigest()[:12]
