"""What a tenant's case costs, and the budget that it needs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime, time, timedelta
from typing import Any

from tenantkit.checks.budget.check import Charge, charges, check_affordable, is_metered
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.lab import Lab, RuleEnded

_HALVINGS = 4


class Bill:
    """What one ordinary case of a tenant costs, step by step."""

    def __init__(self, lab: Lab, tenant: Tenant, paid: Sequence[Charge]) -> None:
        self.tenant = tenant
        self.steps = [call.name for call, _ in paid]
        self.running_totals = list(itertools.accumulate(price for _, price in paid))
        self.total = self.running_totals[-1]
        prices = [price for _, price in paid if price]
        self.unit = 1 if all(isinstance(price, int) for price in prices) else min(prices) / 100
        self.is_metered = any(is_metered(call, lab.policy) for call, _ in paid)
        self.headroom: float = 0
        """What a budget must hold beyond the costs, for what metered calls reserve."""
        self._lab = lab

    def limit_for(self, cases: int) -> float:
        """A budget that covers this many cases, one after another, and little more."""
        return self.total * cases + self.headroom

    def scenario(self, limit: float, when: str = "") -> AbstractAsyncContextManager[Harness]:
        """One in which the tenant has this budget."""
        return budget_scenario(self._lab, {self.tenant.name: limit}, when)

    def affordable(self, trace: Trace, limit: float) -> Verdict:
        """The tenant's cases ran in full. A metered cost may differ from run to run."""
        cost = 0 if self.is_metered else self.total
        policy, name = self._lab.policy, self.tenant.name
        return check_affordable(trace, policy, tenant=name, full_cost=cost, limit=limit)


def budget_scenario(
    lab: Lab, limits: dict[str, float], when: str = ""
) -> AbstractAsyncContextManager[Harness]:
    """With a period, it begins just after midnight, so that no refill falls within it."""
    options: dict[str, Any] = {}
    if lab.policy.budget_period and lab.skips_time:
        day = (datetime.now(UTC) + timedelta(days=1, hours=1)).date()
        options["start_time"] = datetime.combine(day, time(second=1), UTC)
    tenants = lab.changed({name: {"budget": limit} for name, limit in limits.items()})
    return lab.scenario("budget", tenants=tenants, when=when, **options)


async def bill_of(lab: Lab, tenant: Tenant) -> Bill:
    """From the tenant's clean run. If that has no paid step, the rule ends."""
    lab.topics.add("budget")
    paid = charges(await lab.clean_run(tenant), lab.policy).get(tenant.name, [])
    if not any(price for _, price in paid):
        lab.inconclusive("budget/no-evidence", "an ordinary case runs no paid step")
        raise RuleEnded
    bill = Bill(lab, tenant, paid)
    if bill.is_metered:
        # One case's cost more than it needs, since costs vary.
        find = functools.partial(_least_limit, bill)
        bill.headroom = await lab.require(("least", tenant.name), find)
    return bill


async def _least_limit(bill: Bill, lab: Lab) -> float:
    """Roughly the smallest budget on which a case is not stopped."""

    async def suffices(limit: float) -> bool:
        async with lab.scenario(tenants=lab.changed({bill.tenant.name: {"budget": limit}})) as kit:
            await lab.run_case(kit, bill.tenant)
        case = kit.trace.cases[0]
        return case.status == "completed" and "out-of-budget" not in case.labels

    low = high = bill.total
    while high < (bill.tenant.budget or bill.total * 4**8) and not await suffices(high):
        low, high = high, high * 4
    for _ in range(_HALVINGS if low < high else 0):
        middle = bill.unit * round((low + high) / 2 / bill.unit)
        low, high = (low, middle) if await suffices(middle) else (middle, high)
    return high
