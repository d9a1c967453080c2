"""The TOML policy that `tenantkit audit` judges histories against."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tenantkit.model.config import Shape, checked, read_toml
from tenantkit.model.errors import UsageError
from tenantkit.model.locator import Locator
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant

_FORMAT = 2
_KEYS: Mapping[str, Shape] = {
    "format": "count",
    "tenant": "texts",
    "shared": "texts",
    "anywhere": "texts",
    "regions": "table",
    "tenants": "table",
}
_TENANT_KEYS: Mapping[str, Shape] = {
    "region": "text",
    "ids": "ids",
    "namespace": "text",
    "parent": "text",
}


def read_policy(file: str | os.PathLike[str]) -> Policy:
    """Read and check a policy. A mistake in it raises `UsageError`, naming the key."""
    where = os.fspath(file)
    table = checked(read_toml(Path(file)), _KEYS, where)
    if not 1 <= table.get("format", _FORMAT) <= _FORMAT:
        raise UsageError(
            f"{where} has format {table['format']}; this tenantkit reads 1 to {_FORMAT}"
        )
    if not table.get("tenant"):
        raise UsageError(f'{where} must say where ids live, as in tenant = ["input:0.tenant_id"]')
    if not table.get("tenants"):
        raise UsageError(f"{where} must list the tenants, each as [tenants.NAME]")
    for locator in table["tenant"]:
        try:
            Locator.parse(locator)
        except UsageError as error:
            raise UsageError(f"{where}: {error}") from None
    regions = table.get("regions", {})
    regions = checked(regions, dict.fromkeys(regions, "texts"), f"{where}: [regions]")
    entries = {
        name: checked(entry, _TENANT_KEYS, f"{where}: [tenants.{name}]")
        for name, entry in table["tenants"].items()
    }
    tenants = [_tenant(name, entries, where) for name in entries]
    parents = {entry.get("parent") for entry in entries.values()}
    owners: dict[str, str] = {}
    for tenant in tenants:
        if tenant.region is not None and tenant.region not in regions:
            raise UsageError(
                f"{where}: {tenant.name}'s region {tenant.region!r} is not under [regions]"
            )
        for any_id in map(str, (tenant.name, *tenant.ids)):
            if (owner := owners.setdefault(any_id, tenant.name)) != tenant.name:
                raise UsageError(f"{where}: {owner} and {tenant.name} both have the id {any_id!r}")
    return Policy(
        tenants=tuple(tenant for tenant in tenants if tenant.name not in parents),
        tenant_of=tuple(table["tenant"]),
        shared=tuple(table.get("shared", ())),
        regions=regions,
        anywhere=tuple(table.get("anywhere", ())),
    )


def _tenant(
    name: str, entries: Mapping[str, Mapping[str, Any]], where: str, below: Sequence[str] = ()
) -> Tenant:
    if name in below:
        raise UsageError(f"{where}: {name} is its own parent")
    if name not in entries:
        raise UsageError(f"{where}: {below[-1]}'s parent {name!r} needs a [tenants.{name}] table")
    entry = dict(entries[name])
    if "parent" in entry:
        entry["parent"] = _tenant(entry["parent"], entries, where, (*below, name))
    return Tenant(name, **entry)
