"""Starting more cases than a cap or a rate limit lets in."""

from __future__ import annotations

from collections.abc import Iterable

from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.checks.concurrency.part import Concurrency
from tenantkit.checks.rates.part import RateLimit
from tenantkit.model.tenant import Tenant
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness

POLLS = 10_000
"""The attempts to allow, since a case may wait for its turn by failing and being retried."""


async def start_under(
    limit: Concurrency | RateLimit | None, kit: Harness, tenants: Iterable[Tenant]
) -> list[CaseHandle]:
    """Start a case for each. Those refused are left out, if the limit is one that rejects."""
    runs = []
    for tenant in tenants:
        run = await answer_or_refusal(kit.start(tenant))
        if not isinstance(run, Exception):
            runs.append(run)
        elif not (limit and limit.rejected):
            raise run
    return runs
