"""The TOML policy that `tenantkit audit` judges histories against."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tenantkit.config.imports import import_named
from tenantkit.config.reading import Shape, checked, read_toml
from tenantkit.config.tenants_csv import read_tenants
from tenantkit.model.errors import UsageError
from tenantkit.model.locator import Locator
from tenantkit.model.outside import Destination, problems_of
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
    "tenants-csv": "text",
    "region-of-tenant": "text",
    "destinations": "tables",
}
_DESTINATION_KEYS: Mapping[str, Shape] = {
    "pattern": "text",
    "region": "text",
    "tenant": "text",
    "shared": "flag",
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
        raise UsageError(
            f'{where} must say where tenant ids are found, as in tenant = ["input:0.tenant_id"]'
        )
    for locator in table["tenant"]:
        try:
            Locator.parse(locator)
        except UsageError as error:
            raise UsageError(f"{where}: {error}") from None
    regions = table.get("regions", {})
    regions = checked(regions, dict.fromkeys(regions, "texts"), f"{where}: [regions]")
    entries = {
        name: checked(entry, _TENANT_KEYS, f"{where}: [tenants.{name}]")
        for name, entry in table.get("tenants", {}).items()
    }
    if "tenants-csv" in table:
        needs_regions = bool(regions) and "region-of-tenant" not in table
        listed = read_tenants(Path(file).parent / table["tenants-csv"], needs_regions=needs_regions)
        entries = listed | {name: listed.get(name, {}) | entry for name, entry in entries.items()}
    if regions and not entries and "region-of-tenant" not in table:
        raise UsageError(
            f"{where} must list the tenants, each as [tenants.NAME], or give their regions by "
            "tenants-csv or region-of-tenant"
        )
    tenants = [_tenant(name, entries, where) for name in entries]
    parents = {entry.get("parent") for entry in entries.values()}
    owners: dict[str, str] = {}
    for tenant in tenants:
        if tenant.region is not None and tenant.region not in regions:
            raise UsageError(
                f"{where}: {tenant.name}'s region {tenant.region!r} is not under [regions]: "
                + (f"add it, or use one of {', '.join(regions)}" if regions else "add that table")
            )
        for any_id in tenant.all_ids:
            if (owner := owners.setdefault(any_id, tenant.name)) != tenant.name:
                raise UsageError(f"{where}: {owner} and {tenant.name} both have the id {any_id!r}")
    destinations = [
        Destination(
            **{"pattern": "", **checked(entry, _DESTINATION_KEYS, f"{where}: a destination")}
        )
        for entry in table.get("destinations", ())
    ]
    for problem in problems_of(destinations, regions, owners):
        raise UsageError(f"{where}: {problem}")
    return Policy(
        destinations=tuple(destinations),
        tenants=tuple(tenant for tenant in tenants if tenant.name not in parents),
        tenant_of=tuple(table["tenant"]),
        shared=tuple(table.get("shared", ())),
        regions=regions,
        anywhere=tuple(table.get("anywhere", ())),
        unlisted=_unlisted(table, regions, where)
        if not entries or "region-of-tenant" in table
        else None,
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


def _unlisted(
    table: Mapping[str, Any], regions: Mapping[str, object], where: str
) -> Callable[[str], Tenant | None]:
    """With no list and no function, each id that a locator finds is a tenant."""
    if (spec := table.get("region-of-tenant")) is None:
        return Tenant
    region_of = import_named(spec)
    if not callable(region_of) or inspect.iscoroutinefunction(region_of):
        raise UsageError(
            f"{where}: {spec} must be a plain function from a tenant's id to its region"
        )

    def tenant(any_id: str) -> Tenant | None:
        try:
            region = region_of(any_id)
        except Exception as error:
            raise UsageError(f"{spec} raised {type(error).__name__}: {error}") from error
        if region is not None and region not in regions:
            raise UsageError(f"{spec} gave the region {region!r}, which is not under [regions]")
        return region and Tenant(any_id, region=region)

    return tenant
