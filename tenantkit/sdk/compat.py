"""What differs between the oldest and the newest SDK that tenantkit supports."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from temporalio import __version__, activity
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.converter import ActivitySerializationContext
from temporalio.worker import Replayer, Worker

if TYPE_CHECKING:
    RawArguments = Sequence[RawValue]
else:
    # A dynamic handler must be annotated with the very `Sequence` that the SDK imports.
    RawArguments = getattr(activity, "Sequence", Sequence)[RawValue]

_VERSION = tuple(int(part) for part in __version__.split(".")[:2])
_KEEPS_BOTH_CONFIGS = "active_config" in inspect.signature(Worker.config).parameters


def active_config(configured: Client | Worker | Replayer) -> dict[str, Any]:
    """Its settings as the plugins left them."""
    return dict(
        configured.config(active_config=True) if _KEEPS_BOTH_CONFIGS else configured.config()
    )


def working_cache_size(size: int) -> int:
    """Before 1.33 a worker stalls once a tiny cache is full. None is the nearest that works."""
    return 0 if size < 5 and _VERSION < (1, 33) else size


def activity_context(
    namespace: str,
    workflow_id: str,
    workflow_type: str,
    *,
    name: str,
    task_queue: str,
    step_id: str,
    local: bool = False,
) -> ActivitySerializationContext:
    """What a converter or a codec is told as it handles one activity's payloads."""
    # Older SDKs' contexts have no activity id.
    has_id = "activity_id" in ActivitySerializationContext.__dataclass_fields__
    activity_id: dict[str, Any] = {"activity_id": step_id} if has_id else {}
    return ActivitySerializationContext(
        namespace=namespace,
        workflow_id=workflow_id,
        workflow_type=workflow_type,
        activity_type=name,
        activity_task_queue=task_queue,
        is_local=local,
        **activity_id,
    )
