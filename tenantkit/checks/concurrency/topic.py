"""How concurrency caps fit into the harness and the suites."""

from __future__ import annotations

from collections.abc import Iterator

from tenantkit.checks.concurrency.check import check_concurrency
from tenantkit.checks.concurrency.part import Concurrency
from tenantkit.checks.declared import Declaration, declared_step
from tenantkit.checks.topic import Ending, Need, Part, Topic
from tenantkit.model.policy import Policy


def _problems(concurrency: Concurrency) -> Iterator[str]:
    if not (concurrency.step and isinstance(concurrency.step, str)):
        yield "`concurrency.step` must be an activity or its name"


def _declarations(policy: Policy) -> Iterator[Declaration]:
    if policy.capped_step:
        yield declared_step("`concurrency.step`", policy.capped_step)


CONCURRENCY = Topic(
    "concurrency",
    check=check_concurrency,
    part=Part(
        "concurrency",
        Concurrency,
        steps=["step"],
        problems=_problems,
        policy_fields=lambda concurrency: {"capped_step": concurrency.step},
    ),
    needs={
        "concurrency": Need(
            "`concurrency = Concurrency(...)`, and tenants with `max_concurrent`",
            ["concurrency"],
            lambda tenants: any(tenant.max_concurrent for tenant in tenants),
        )
    },
    endings={"over-cap": Ending("concurrency", "rejected", is_limit=True)},
    declarations=_declarations,
)
