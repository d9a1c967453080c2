"""Listing everything that is wrong with an adapter, before a server starts."""

from __future__ import annotations

import difflib
import inspect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any

from tenantkit.adapter import (
    Adapter,
    Budget,
    Concurrency,
    RateLimit,
    Recovery,
    Reviews,
    Size,
    Suspension,
    provides,
)
from tenantkit.checks.residency.check import UNSERVED_REGION
from tenantkit.model.errors import UsageError
from tenantkit.model.locator import Locator
from tenantkit.model.outside import Destination, Sealing, problems_of
from tenantkit.model.tenant import Tenant
from tenantkit.sdk.definitions import step_name
from tenantkit.sdk.runtime import connect

_PARTS = [name for name in vars(Adapter) if not name.startswith("_")]
_HOOKS = [name for name in _PARTS if inspect.isfunction(getattr(Adapter, name))]
_KINDS = {
    "reviews": Reviews,
    "budget": Budget,
    "concurrency": Concurrency,
    "recovery": Recovery,
    "sealing": Sealing,
    "rate_limit": RateLimit,
    "suspension": Suspension,
}


def validate(adapter: object, more_problems: Iterable[str] = ()) -> None:
    """Raise one `UsageError` with all the adapter's problems."""
    if isinstance(adapter, type) and issubclass(adapter, Adapter):
        raise UsageError(f"pass an instance of the adapter: {adapter.__name__}()")
    if not isinstance(adapter, Adapter):
        raise UsageError(f"the adapter must subclass tenantkit.Adapter, and {adapter!r} does not")
    problems = [
        *_tenant_problems(adapter),
        *_hook_problems(adapter),
        *_setting_problems(adapter),
        *_rule_problems(adapter),
        *destination_problems(adapter),
        *more_problems,
    ]
    if problems:
        listed = "".join(f"\n  - {problem}" for problem in problems)
        raise UsageError(f"{type(adapter).__name__} is not a usable adapter:{listed}")


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset)


def _is_target(value: object) -> bool:
    is_pair = isinstance(value, list | tuple) and [type(part) for part in value] == [str, str]
    return is_pair or isinstance(value, str)


def _tenant_problems(adapter: Adapter) -> Iterator[str]:
    tenants = adapter.tenants
    if not _is_list(tenants) or not all(isinstance(t, Tenant) for t in tenants):
        yield "`tenants` must be a list of Tenant, such as [Tenant('acme'), Tenant('globex')]"
        return
    for tenant in tenants:
        if not _is_list(tenant.ids):
            yield f"{tenant.name}'s `ids` must be a list, such as [{tenant.ids!r}]"
            return
        known = tenant.region in adapter.regions or provides(adapter, "region_of")
        if tenant.region and adapter.regions and not known and tenant.region != UNSERVED_REGION:
            yield f"{tenant.name}'s region {tenant.region!r} is not a key of `regions`"
        if not isinstance(tenant.parent, Tenant | None):
            yield f"{tenant.name}'s `parent` must be a Tenant, such as Tenant({tenant.parent!r})"
            return
    everyone = [*tenants, *{parent for tenant in tenants for parent in tenant.ancestors}]
    ids = Counter(i for tenant in everyone for i in {str(i) for i in (tenant.name, *tenant.ids)})
    yield from (f"{i!r} identifies {count} tenants" for i, count in ids.items() if count > 1)


def _hook_problems(adapter: Adapter) -> Iterator[str]:
    for hook in ("workers", "start") if adapter.tenants else ("workers",):
        if not provides(adapter, hook):
            yield f"add `{hook_outline(hook)}`"
    for hook in _HOOKS:
        if not _fits_hook(adapter, hook):
            yield f"`{hook}` must be a method like `{hook_outline(hook)}`"
    for name in dir(type(adapter)):
        if name not in _PARTS and not name.startswith("_"):
            value = inspect.getattr_static(adapter, name)
            meant = [part for part, kind in _KINDS.items() if isinstance(value, kind)]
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


def hook_outline(hook: str) -> str:
    """A hook's first line, such as `async def start(self, client, case)`."""
    function = getattr(Adapter, hook)
    prefix = "async def" if inspect.iscoroutinefunction(function) else "def"
    return f"{prefix} {hook}({', '.join(inspect.signature(function).parameters)})"


def _setting_problems(adapter: Adapter) -> Iterator[str]:
    for name in ("tenant_of", "shared", "anywhere", "external_queues", "search_attributes"):
        if not _is_list(getattr(adapter, name)):
            yield f"`{name}` must be a list, such as [{getattr(adapter, name)!r}]"
    for spec in adapter.tenant_of if _is_list(adapter.tenant_of) else ():
        try:
            Locator.parse(spec)
        except UsageError as error:
            yield str(error)
    for workflow in adapter.shared if _is_list(adapter.shared) else ():
        if step_name(workflow) is None:
            yield f"`shared` holds {workflow!r}, which is no workflow class or name"
    if not isinstance(adapter.regions, Mapping) or not all(map(_is_list, adapter.regions.values())):
        yield "`regions` must map each region to a list of globs, such as {'eu': ['orders-eu*']}"
    endpoints = adapter.nexus_endpoints
    if not isinstance(endpoints, Mapping) or not all(map(_is_target, endpoints.values())):
        yield "`nexus_endpoints` must map each name to a task queue, or to (namespace, task queue)"
    allowed = set(inspect.signature(connect).parameters) - {"target_host", "runtime"}
    if not isinstance(adapter.client_options, Mapping):
        yield "`client_options` must be a dict of arguments for Client.connect"
    elif unknown := sorted(set(adapter.client_options) - allowed):
        yield f"`client_options` cannot set {', '.join(unknown)}"


def _rule_problems(adapter: Adapter) -> Iterator[str]:
    for name, kind in _KINDS.items():
        if not isinstance(getattr(adapter, name), kind | None):
            yield f"`{name}` must be a tenantkit.{kind.__name__}"
    if isinstance(adapter.sealing, Sealing) and not callable(adapter.sealing.owner or dict):
        yield "`sealing.owner` must be a function, such as lambda metadata: metadata['key-id']"
    if isinstance(reviews := adapter.reviews, Reviews):
        if not _is_list(reviews.gated) or not reviews.gated or not _is_list(reviews.refused):
            yield "`reviews.gated` must list at least one activity, and `refused` must be a list"
        if (reviews.deadline is None) != (reviews.escalation is None):
            yield "`reviews` needs both `deadline` and `escalation`, or neither"
    costs = adapter.budget.costs if isinstance(adapter.budget, Budget) else None
    if costs is not None and (not costs or None in map(step_name, costs)):
        yield "`budget.costs` must map activities, or their names, to prices"
    if isinstance(adapter.concurrency, Concurrency) and not step_name(adapter.concurrency.step):
        yield "`concurrency.step` must be an activity or its name"
    if isinstance(adapter.recovery, Recovery):
        yield from _recovery_problems(adapter.recovery)
    yield from _limit_problems(adapter)


def _limit_problems(adapter: Adapter) -> Iterator[str]:
    def are_steps(steps: Any) -> bool:
        return _is_list(steps) and bool(steps) and None not in map(step_name, steps)

    lengths: dict[str, object] = {}
    if isinstance(budget := adapter.budget, Budget):
        lengths["budget.period"] = budget.period
        if not isinstance(budget.overshoot, int | float) or budget.overshoot < 0:
            yield "`budget.overshoot` must be an amount of zero or more"
    if isinstance(reviews := adapter.reviews, Reviews):
        lengths["reviews.expiry"] = reviews.expiry
    if isinstance(limit := adapter.rate_limit, RateLimit):
        lengths["rate_limit.per"] = limit.per or 0
        if not are_steps(limit.steps):
            yield "`rate_limit.steps` must list activities, or their names"
        if not isinstance(limit.burst, int | float) or limit.burst < 1:
            yield "`rate_limit.burst` must be a number from 1 up"
    if isinstance(suspension := adapter.suspension, Suspension):
        lengths["suspension.within"] = suspension.within or None
        if not are_steps(suspension.stops):
            yield "`suspension.stops` must list activities, or their names"
    for name, length in lengths.items():
        if length is not None and not (isinstance(length, timedelta) and length > timedelta(0)):
            yield f"`{name}` must be a timedelta above zero"
    if not _is_list(adapter.sizes) or not all(isinstance(size, Size) for size in adapter.sizes):
        yield "`sizes` must be a list of Size, such as [Size('amount', up_to=10_000)]"
    elif not all(isinstance(size.up_to, int) and size.up_to > 0 for size in adapter.sizes):
        yield "each `up_to` in `sizes` must be a whole number above zero"


def _recovery_problems(recovery: Recovery) -> Iterator[str]:
    if not (recovery.commit is None or step_name(recovery.commit) or callable(recovery.commit)):
        yield "`recovery.commit` must be one activity, its name, or a test on a call"
    steps = recovery.at_least_once
    if not isinstance(steps, Mapping) or not all(
        step_name(step) and isinstance(glob, str) for step, glob in steps.items()
    ):
        yield "`recovery.at_least_once` must map activities to effect keys: {'notify': '*/email'}"
    if recovery.reconcile is not None:
        try:
            inspect.signature(recovery.reconcile).bind("kit")
        except TypeError:
            yield "`recovery.reconcile` must be a function like `async def reconcile(kit)`"


def destination_problems(adapter: Adapter) -> Iterator[str]:
    """They are looked for again after `world`, which may have set the destinations."""
    listed = adapter.outside_destinations
    if not _is_list(listed) or not all(isinstance(one, Destination) for one in listed):
        yield "`outside_destinations` must be a list, such as [Destination('*.eu', region='eu')]"
        return
    tenants = adapter.tenants if _is_list(adapter.tenants) else ()
    owners = [tenant for tenant in tenants if isinstance(tenant, Tenant)]
    owners += [parent for t in owners if isinstance(t.parent, Tenant) for parent in t.ancestors]
    ids = {str(i) for owner in owners for i in (owner.name, *_listed(owner.ids))}
    yield from problems_of(listed, {t.region for t in tenants if isinstance(t, Tenant)}, ids)


def _listed(value: Any) -> Any:
    return value if _is_list(value) else ()
