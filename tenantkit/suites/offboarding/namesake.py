"""A tenant whose name and ids begin with another's, as a deletion by prefix would match."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from uuid import UUID, uuid5

from tenantkit.model.tenant import Tenant


def _longer(value: str | int | UUID) -> str | int | UUID:
    """With a digit, since a platform may forbid any separator in an id."""
    if isinstance(value, UUID):
        return uuid5(value, "2")
    return int(f"{value}2") if isinstance(value, int) else f"{value}2"


def namesake_for(tenants: Sequence[Tenant]) -> Tenant | None:
    """One for the first tenant, unless some tenant already has one."""
    if any(b.name.startswith(a.name) for a in tenants for b in tenants if a is not b):
        return None
    first = tenants[0]
    return replace(
        first,
        name=f"{first.name}2",
        ids=tuple(map(_longer, first.ids)),
        namespace=first.namespace and f"{first.namespace}2",
    )
