"""How isolation fits into the harness and the suites."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tenantkit.checks.declared import Declaration, declared_step, unmatched
from tenantkit.checks.isolation.check import check_isolation
from tenantkit.checks.isolation.locators import declared_locators
from tenantkit.checks.isolation.statements import declared_column
from tenantkit.checks.topic import Need, Topic
from tenantkit.model.errors import did_you_mean
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding


def _declarations(policy: Policy) -> Iterator[Declaration]:
    yield from declared_locators(policy)
    yield from map(declared_column, policy.tenant_columns)
    for name in sorted(policy.filters_in_code):
        yield declared_step("`filters_in_code`", name, hides=False)
    yield from (declared_step("`shared`", name, hides=False) for name in sorted(policy.shared))


def _unknown_tenants(traces: Sequence[Trace], policy: Policy) -> Iterator[Finding]:
    listed = dict.fromkeys(str(effect.tenant) for trace in traces for effect in trace.effects)
    known = [i for tenant in policy.tenants for i in tenant.all_ids]
    for unknown in (i for i in listed if policy.tenant(i) is None):
        advice = f"Add it to that tenant's `ids`.{did_you_mean(unknown, known)}"
        yield unmatched(f"effects() names {unknown!r}, which is not a known tenant id. {advice}")


ISOLATION = Topic(
    "isolation",
    check=check_isolation,
    applies=lambda policy: True,
    needs={
        "tenants": Need("at least two `tenants`", tenants=lambda tenants: len(tenants) > 1),
        "tenant_of": Need("`tenant_of`, such as ['input:0.tenant_id']", ["tenant_of"]),
    },
    declarations=_declarations,
    undeclared=_unknown_tenants,
)
