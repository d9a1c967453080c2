"""The table of whose data went to, and came from, which destination and region."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tenantkit.checks.destinations import Flow, flows_of, is_foreign
from tenantkit.checks.isolation.stored import foreign_reads
from tenantkit.model.outside import address_of
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace

# Each standing's style, with those that need a look first.
_TONES = {
    "another tenant's": "failed",
    "read by another tenant": "failed",
    "out of region": "failed",
    "no known region": "not-checked",
    "not read": "not-checked",
    "in region": "passed",
    "allowed": "passed",
}


@dataclass(frozen=True, kw_only=True)
class DataFlow:
    """One row: the calls that one tenant's work, or its data, made to or from one destination."""

    tenant: str
    home: str
    destination: str
    region: str
    standing: str
    steps: tuple[str, ...]
    calls: int
    with_data: int
    """How many of them sent the tenant's canary."""
    read: int
    """How many of them brought back something of the tenant's."""

    @property
    def tone(self) -> str:
        """The style of its badge."""
        return _TONES[self.standing]


def data_flows_of(scenarios: Iterable[tuple[Trace, Policy]]) -> list[DataFlow]:
    """Over all the scenarios, drawn or not."""
    return added_up(row for trace, policy in scenarios for row in _rows_of(trace, policy))


def added_up(rows: Iterable[DataFlow]) -> list[DataFlow]:
    """One row for each tenant and destination, with those that need a look first."""
    totals: dict[DataFlow, DataFlow] = {}
    for row in rows:
        key = replace(row, steps=(), calls=0, with_data=0, read=0)
        total = totals.get(key, key)
        totals[key] = replace(
            total,
            steps=tuple(sorted({*total.steps, *row.steps})),
            calls=total.calls + row.calls,
            with_data=total.with_data + row.with_data,
            read=total.read + row.read,
        )
    return sorted(
        totals.values(), key=lambda r: (list(_TONES).index(r.standing), r.tenant, r.destination)
    )


def _rows_of(trace: Trace, policy: Policy) -> Iterator[DataFlow]:
    leaks = foreign_reads(trace, policy)
    for flow in flows_of(trace, policy):
        yield from _rows(flow, policy, leaks.get(id(flow.call)))


def _rows(flow: Flow, policy: Policy, leaked: str | None) -> Iterator[DataFlow]:
    read = [name for item in flow.call.read for name in (item.owner, *item.canaries)]
    names = dict.fromkeys(filter(None, [flow.call.tenant, *flow.data, *read]))
    for name in names or ["shared work"]:
        tenant = policy.tenant(name)
        home = (tenant and tenant.region) or ""
        yield DataFlow(
            tenant=name,
            home=home,
            destination=_destination(flow),
            region=flow.region or "",
            standing="read by another tenant"
            if name == leaked
            else _standing(flow, name, home, policy),
            steps=(flow.call.step,),
            calls=1,
            with_data=name in flow.data,
            read=name in read,
        )


def _destination(flow: Flow) -> str:
    """Paths and temporary folders differ from call to call, and would each get a row."""
    url = flow.call.destination
    scheme = url.partition("://")[0]
    if flow.declared:
        return flow.declared[0].pattern
    if flow.call.kind == "file":
        return "files on the worker"
    if scheme == "sqlite":
        return f"sqlite {url.rpartition('/')[2]}"
    return url if flow.call.kind in ("sql", "redis") else f"{scheme}://{address_of(url)}"


def _standing(flow: Flow, tenant: str, home: str, policy: Policy) -> str:
    if is_foreign(flow, tenant, policy):
        return "another tenant's"
    if flow.leaves(home):
        return "out of region"
    if flow.is_unplaced:
        return "no known region"
    if not flow.call.is_read:
        return "not read"
    return "in region" if flow.region and home else "allowed"
