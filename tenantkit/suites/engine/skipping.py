"""Which rules do not run: those that `skip` turns off, and those for absent topics."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from tenantkit.adapter import Adapter, provides
from tenantkit.adapter.needs import known_needs
from tenantkit.checks.registry import parts
from tenantkit.model.errors import did_you_mean


def _lacks_topic(adapter: Adapter, need: str) -> bool:
    """Whether the platform has no such topic at all, as against a part that it has left out."""
    if need == "pool_of":
        return not any(getattr(tenant, "pool", None) for tenant in adapter.tenants or ())
    is_topic = need in ("regions", "sizes", "send_turn", *(part.attribute for part in parts()))
    return is_topic and not any(provides(adapter, name) for name in known_needs()[need].any_of)


def why_skipped(
    rule: str,
    lacking: Mapping[str, str],
    skip: Mapping[str, str],
    adapter: Adapter,
    suite_needs: Collection[str],
) -> str:
    """Nothing if the rule runs, or if what it lacks is a mistake, such as half of a topic."""
    if rule in skip:
        return f"turned off: {skip[rule]}"
    for part in lacking:
        if part in skip:
            return f"skipped: {skip[part]}"
    if lacking.keys().isdisjoint(suite_needs):
        for part, what in lacking.items():
            if _lacks_topic(adapter, part):
                return f"needs {what}"
    return ""


def skip_problems(skip: object, known: Sequence[str]) -> Iterator[str]:
    """What is wrong with a suite's `skip`, given the names of its tests and of adapters' parts."""
    if not isinstance(skip, Mapping):
        yield "`skip` must map test names, or parts of the adapter, to reasons"
        return
    for key, reason in skip.items():
        if key not in known:
            yield f"`skip` names {key!r}, which is no test or part.{did_you_mean(str(key), known)}"
        if not isinstance(reason, str) or not reason.strip():
            yield f"`skip` needs a reason for {key!r}"


def removed_rules(suite: type) -> list[str]:
    """Those that a subclass hides from pytest, as with `test_x = None`."""
    inherited = (n for base in suite.__mro__ for n, it in vars(base).items() if hasattr(it, "rule"))
    return [name for name in dict.fromkeys(inherited) if not callable(getattr(suite, name))]
