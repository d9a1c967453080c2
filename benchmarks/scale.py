"""How a scenario and its checks grow with the number of workflows and tenants."""

from __future__ import annotations

import asyncio
import time
from datetime import timedelta

from benchmarks.harness_workload import Approval
from benchmarks.jobs import Jobs
from benchmarks.timing import Row
from tenantkit import Harness, Policy, Trace, Verdict
from tenantkit.checks.isolation.check import check_isolation
from tenantkit.checks.residency.check import check_residency

_CASES_EACH = 20


def measure() -> list[Row]:
    """The large run against the small one, and the checks against the large run."""
    asyncio.run(_scenario(1))  # Imports and caches are not the small run's to pay for.
    (small, _), (large, checks) = (asyncio.run(_scenario(tenants)) for tenants in (5, 50))
    return [
        ("1,000 workflows over 50 tenants, against 100 over 5", large, small, "s"),
        ("the isolation and residency checks, against that whole run", checks, large, "s"),
    ]


async def _scenario(tenants: int) -> tuple[float, float]:
    checking = 0.0

    def timed_checks(trace: Trace, policy: Policy) -> Verdict:
        nonlocal checking
        began = time.perf_counter()
        verdicts = [check(trace, policy) for check in (check_isolation, check_residency)]
        checking = time.perf_counter() - began
        return Verdict.merged("tenancy", verdicts)

    began = time.perf_counter()
    async with Harness(Jobs(tenants), checks=[timed_checks], timeout=600) as kit:
        runs = [await kit.start(tenant) for tenant in list(kit.adapter.tenants) * _CASES_EACH]
        await kit.advance(timedelta(hours=48))
        for run in runs:
            await run.signal(Approval.approve)
        for run in runs:
            await run.result()
    return time.perf_counter() - began, checking
