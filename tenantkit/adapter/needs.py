"""The parts of an adapter that rules may need, and how to ask for each."""

from __future__ import annotations

from collections.abc import Iterable

from tenantkit.adapter.base import HOOKS, Adapter, hook_outline, provides
from tenantkit.checks.registry import TOPICS, parts
from tenantkit.checks.shapes import is_list
from tenantkit.checks.topic import Need
from tenantkit.model.tenant import Tenant


def known_needs() -> dict[str, Need]:
    """By the name that `rule` and `skip` take."""
    outlines = {hook: hook_outline(hook) for hook in HOOKS} | {"sizes": "sizes = [Size(...)]"}
    outlines |= {p.attribute: f"{p.attribute} = {p.kind.__name__}(...)" for p in parts()}
    needs = {name: Need(f"`{outline}`", [name]) for name, outline in outlines.items()}
    return needs | {name: need for topic in TOPICS.values() for name, need in topic.needs.items()}


def unmet(adapter: Adapter, needs: Iterable[str]) -> dict[str, str]:
    """The needs that the adapter does not meet, each with what to add."""
    known, lacking = known_needs(), {}
    for name in needs:
        if name in known:
            if not _meets(adapter, known[name]):
                lacking[name] = known[name].what
        elif getattr(adapter, name, None) is None:  # A part that only a user's own suite knows of.
            lacking[name] = f"`{name}`"
    return lacking


def _meets(adapter: Adapter, need: Need) -> bool:
    listed = adapter.tenants
    is_given = not need.any_of or any(provides(adapter, name) for name in need.any_of)
    # What is no list of tenants has a message of its own.
    are_tenants = is_list(listed) and all(isinstance(one, Tenant) for one in listed)
    return is_given and (not are_tenants or need.tenants(listed))
