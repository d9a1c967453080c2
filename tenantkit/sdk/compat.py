"""What differs between the oldest and the newest SDK that tenantkit supports."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from temporalio import activity
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.worker import Worker

if TYPE_CHECKING:
    RawArguments = Sequence[RawValue]
else:
    # A dynamic handler must be annotated with the very `Sequence` that the SDK imports.
    RawArguments = getattr(activity, "Sequence", Sequence)[RawValue]

_KEEPS_BOTH_CONFIGS = "active_config" in inspect.signature(Worker.config).parameters


def active_config(configured: Client | Worker) -> dict[str, Any]:
    """Its settings as the plugins left them."""
    return dict(
        configured.config(active_config=True) if _KEEPS_BOTH_CONFIGS else configured.config()
    )
