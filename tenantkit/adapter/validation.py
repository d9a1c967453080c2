"""Listing everything that is wrong with an adapter, before a server starts."""

from __future__ import annotations

import difflib
import inspect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tenantkit.adapter.base import HOOKS, Adapter, hook_outline, provides
from tenantkit.adapter.cases import Size
from tenantkit.adapter.policy import with_names
from tenantkit.checks.registry import parts
from tenantkit.checks.residency.check import UNSERVED_REGION
from tenantkit.checks.shapes import is_list
from tenantkit.model.errors import UsageError, listing_problems
from tenantkit.model.locator import Locator
from tenantkit.model.outside import Destination, Sealing, problems_of
from tenantkit.model.stored import Store
from tenantkit.model.tenant import Tenant
from tenantkit.sdk.definitions import step_name
from tenantkit.sdk.runtime import connect
from tenantkit.sdk.source_lines import class_definition, format_line

_PARTS = [name for name in vars(Adapter) if not name.startswith("_")]


def validate(
    adapter: object, more_problems: Iterable[str] = (), *, rule: str = "", needs: Iterable[str] = ()
) -> None:
    """Raise one `UsageError` with all the adapter's problems, and what else a `rule` needs."""
    if isinstance(adapter, type) and issubclass(adapter, Adapter):
        raise UsageError(f"pass an instance of the adapter: {adapter.__name__}()")
    if not isinstance(adapter, Adapter):
        raise UsageError(f"the adapter must subclass tenantkit.Adapter, and {adapter!r} does not")
    problems = [
        *_tenant_problems(adapter),
        *_hook_problems(adapter),
        *_setting_problems(adapter),
        *_part_problems(adapter),
        *destination_problems(adapter),
        *more_problems,
    ]
    causes = {one: one for one in problems} | {f"{rule} needs {one}": one for one in needs}
    if causes:
        head = f"{type(adapter).__name__} is not a usable adapter:"
        raise listing_problems(head, causes, format_line(class_definition(type(adapter))))


def _kinds() -> dict[str, type]:
    return {"sealing": Sealing} | {part.attribute: part.kind for part in parts()}


def _is_target(value: object) -> bool:
    is_pair = isinstance(value, list | tuple) and [type(part) for part in value] == [str, str]
    return is_pair or isinstance(value, str)


def _tenant_problems(adapter: Adapter) -> Iterator[str]:
    tenants = adapter.tenants
    if not is_list(tenants) or not all(isinstance(t, Tenant) for t in tenants):
        yield "`tenants` must be a list of Tenant, such as [Tenant('acme'), Tenant('globex')]"
        return
    regions = adapter.regions if isinstance(adapter.regions, Mapping) else {}
    for tenant in tenants:
        if not is_list(tenant.ids):
            yield f"{tenant.name}'s `ids` must be a list, such as [{tenant.ids!r}]"
            return
        known = tenant.region in regions or provides(adapter, "region_of")
        if tenant.region and regions and not known and tenant.region != UNSERVED_REGION:
            yield f"{tenant.name}'s region {tenant.region!r} is not a key of `regions`"
        if not isinstance(tenant.parent, Tenant | None):
            yield f"{tenant.name}'s `parent` must be a Tenant, such as Tenant({tenant.parent!r})"
            return
    everyone = [*tenants, *{parent for tenant in tenants for parent in tenant.ancestors}]
    ids = Counter(i for tenant in everyone for i in set(tenant.all_ids))
    yield from (f"{i!r} identifies {count} tenants" for i, count in ids.items() if count > 1)


def _hook_problems(adapter: Adapter) -> Iterator[str]:
    for hook in ("workers", "start") if adapter.tenants else ("workers",):
        if not provides(adapter, hook):
            yield f"add `{hook_outline(hook)}`"
    for hook in HOOKS:
        if not _fits_hook(adapter, hook):
            yield f"`{hook}` must be a method like `{hook_outline(hook)}`"
    for name in dir(type(adapter)):
        if name not in _PARTS and not name.startswith("_"):
            value = inspect.getattr_static(adapter, name)
            meant = [part for part, kind in _kinds().items() if isinstance(value, kind)]
            for part in meant or difflib.get_close_matches(name, _PARTS, n=1, cutoff=0.88):
                if not provides(adapter, part):
                    yield f"`{name}` is not part of an adapter: did you mean `{part}`?"


def _fits_hook(adapter: Adapter, hook: str) -> bool:
    """Whether the adapter's attribute can be called as this hook is."""
    expected = list(inspect.signature(getattr(Adapter, hook)).parameters)[1:]
    try:
        inspect.signature(getattr(adapter, hook)).bind(*expected)
    except TypeError:
        return False
    return True


def _setting_problems(adapter: Adapter) -> Iterator[str]:
    lists = "tenant_of", "shared", "filters_in_code", "anywhere", "external_queues"
    for name in (*lists, "search_attributes"):
        if not is_list(getattr(adapter, name)):
            yield f"`{name}` must be a list, such as [{getattr(adapter, name)!r}]"
    for spec in adapter.tenant_of if is_list(adapter.tenant_of) else ():
        try:
            Locator.parse(spec)
        except UsageError as error:
            yield str(error)
    for workflow in adapter.shared if is_list(adapter.shared) else ():
        if step_name(workflow) is None:
            yield f"`shared` holds {workflow!r}, which is no workflow class or name"
    for step in adapter.filters_in_code if is_list(adapter.filters_in_code) else ():
        if step_name(step) is None:
            yield f"`filters_in_code` holds {step!r}, which is no activity or name"
    if not isinstance(adapter.regions, Mapping) or not all(map(is_list, adapter.regions.values())):
        yield "`regions` must map each region to a list of globs, such as {'eu': ['orders-eu*']}"
    endpoints = adapter.nexus_endpoints
    if not isinstance(endpoints, Mapping) or not all(map(_is_target, endpoints.values())):
        yield "`nexus_endpoints` must map each name to a task queue, or to (namespace, task queue)"
    allowed = set(inspect.signature(connect).parameters) - {"target_host", "runtime"}
    if not isinstance(adapter.client_options, Mapping):
        yield "`client_options` must be a dict of arguments for Client.connect"
    elif unknown := sorted(set(adapter.client_options) - allowed):
        yield f"`client_options` cannot set {', '.join(unknown)}"


def _part_problems(adapter: Adapter) -> Iterator[str]:
    for name, kind in _kinds().items():
        if not isinstance(getattr(adapter, name, None), kind | None):
            yield f"`{name}` must be a tenantkit.{kind.__name__}"
    for part in parts():
        if isinstance(given := getattr(adapter, part.attribute, None), part.kind):
            yield from part.problems(with_names(part, given))
    if isinstance(adapter.sealing, Sealing) and not callable(adapter.sealing.owner or dict):
        yield "`sealing.owner` must be a function, such as lambda metadata: metadata['key-id']"
    if not is_list(adapter.sizes) or not all(isinstance(size, Size) for size in adapter.sizes):
        yield "`sizes` must be a list of Size, such as [Size('amount', up_to=10_000)]"
    elif not all(isinstance(size.up_to, int) and size.up_to > 0 for size in adapter.sizes):
        yield "each `up_to` in `sizes` must be a whole number above zero"


def destination_problems(adapter: Adapter) -> Iterator[str]:
    """They are looked for again after `world`, which may have set the destinations."""
    if not is_list(adapter.outside_stores) or not all(map(_is_store, adapter.outside_stores)):
        yield "`outside_stores` must be a list, such as [Store('qdrant://index', list_points)]"
    listed = adapter.outside_destinations
    if not is_list(listed) or not all(isinstance(one, Destination) for one in listed):
        yield "`outside_destinations` must be a list, such as [Destination('*.eu', region='eu')]"
        return
    tenants = adapter.tenants if is_list(adapter.tenants) else ()
    owners = [tenant for tenant in tenants if isinstance(tenant, Tenant)]
    owners += [parent for t in owners if isinstance(t.parent, Tenant) for parent in t.ancestors]
    ids = {str(i) for owner in owners for i in (owner.name, *_listed(owner.ids))}
    yield from problems_of(listed, {t.region for t in tenants if isinstance(t, Tenant)}, ids)


def _is_store(one: object) -> bool:
    if not isinstance(one, Store) or not isinstance(one.url, str):
        return False
    return callable(one.entries) and "://" in one.url and "@" not in one.url


def _listed(value: Any) -> Any:
    return value if is_list(value) else ()
