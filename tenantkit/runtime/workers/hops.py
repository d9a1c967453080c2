"""What a suite sets in order to take a case over hops that it would not take by itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.client import ClientConfig


@dataclass(frozen=True, kw_only=True)
class Start:
    """A case's start, as it left the platform's interceptors."""

    workflow: str
    workflow_id: str
    args: Sequence[Any]
    headers: Mapping[str, Payload]
    context: Context
    client: ClientConfig


@dataclass
class Hops:
    """By default it changes nothing."""

    meddled_with: set[str | None] = field(default_factory=set)
    """The tenants to which a rule did something that no trace shows. None stands for all."""
    starts: dict[str, Start] = field(default_factory=dict)
    """Each tenant's first start."""
    forge: Callable[[str | None, str], Mapping[str, Payload]] = lambda tenant, name: {}
    """Given a run's tenant and a signal's or update's name, the headers that the test's gets."""
