"""The parts of an adapter that rules may need, and how to ask for each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from tenantkit.adapter import Adapter, Size, provides
from tenantkit.adapter.validation import hook_outline
from tenantkit.model.tenant import Tenant

Need = tuple[Callable[[Adapter], object], str]


def _part(name: str, what: str) -> Need:
    return (lambda adapter: provides(adapter, name)), what


def _hook(name: str) -> Need:
    return _part(name, f"`{hook_outline(name)}`")


def _own(name: str) -> Need:
    """A part that only a user's own suite knows of."""
    return (lambda adapter: getattr(adapter, name, None) is not None), f"`{name}`"


def sizes_of(adapter: Adapter) -> list[Size]:
    """The sizes that the adapter declares."""
    return list(adapter.sizes)


def _tenants(adapter: Adapter) -> list[Tenant]:
    listed = adapter.tenants if isinstance(adapter.tenants, list | tuple) else ()
    return [tenant for tenant in listed if isinstance(tenant, Tenant)]


NEEDS: Mapping[str, Need] = {
    "tenants": (lambda adapter: len(_tenants(adapter)) > 1, "at least two `tenants`"),
    "tenant_of": _part("tenant_of", "`tenant_of`, such as ['input:0.tenant_id']"),
    "regions": (
        lambda adapter: (
            (adapter.regions or provides(adapter, "region_of"))
            and len({tenant.region for tenant in _tenants(adapter)} - {None}) > 1
        ),
        "`regions` or `region_of`, and tenants in at least two regions",
    ),
    "reviews": _part("reviews", "`reviews = Reviews(...)`"),
    "budget": _part("budget", "`budget = Budget(...)`"),
    "concurrency": (
        lambda adapter: adapter.concurrency and any(t.max_concurrent for t in _tenants(adapter)),
        "`concurrency = Concurrency(...)`, and tenants with `max_concurrent`",
    ),
    "rate_limit": _part("rate_limit", "`rate_limit = RateLimit(...)`"),
    "suspension": _part("suspension", "`suspension = Suspension(...)`"),
    "sizes": _part("sizes", "`sizes = [Size(...)]`"),
    **{name: _hook(name) for name in ("act_as", "decide", "effects", "pool_of", "spent")},
    **{name: _hook(name) for name in ("amend", "handled_turns", "send_turn", "suspend")},
}


def unmet(adapter: Adapter, needs: Iterable[str]) -> dict[str, str]:
    """The needs that the adapter does not meet, each with what to add."""
    known = {need: NEEDS.get(need) or _own(need) for need in needs}
    return {need: what for need, (is_met, what) in known.items() if not is_met(adapter)}
