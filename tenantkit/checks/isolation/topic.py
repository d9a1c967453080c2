"""How isolation fits into the harness and the suites."""

from __future__ import annotations

from collections.abc import Iterator

from tenantkit.checks.declared import Declaration, declared_step, strangers_in_effects
from tenantkit.checks.isolation.check import check_isolation
from tenantkit.checks.isolation.locators import declared_locators
from tenantkit.checks.isolation.statements import declared_column
from tenantkit.checks.topic import Need, Topic
from tenantkit.model.policy import Policy


def _declarations(policy: Policy) -> Iterator[Declaration]:
    yield from declared_locators(policy)
    yield from map(declared_column, policy.tenant_columns)
    for name in sorted(policy.filters_in_code):
        yield declared_step("`filters_in_code`", name, hides=False)
    yield from (declared_step("`shared`", name, hides=False) for name in sorted(policy.shared))


ISOLATION = Topic(
    "isolation",
    check=check_isolation,
    applies=lambda policy: True,
    needs={
        "tenants": Need("at least two `tenants`", tenants=lambda tenants: len(tenants) > 1),
        "tenant_of": Need("`tenant_of`, such as ['input:0.tenant_id']", ["tenant_of"]),
    },
    declarations=_declarations,
    undeclared=strangers_in_effects,
)
