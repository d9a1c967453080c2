"""How budgets fit into the harness and the suites."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tenantkit.checks.budget.check import check_budget
from tenantkit.checks.budget.part import Budget
from tenantkit.checks.declared import declared_step
from tenantkit.checks.shapes import are_names, length_problems
from tenantkit.checks.topic import Ending, Part, Topic


def _problems(budget: Budget) -> Iterator[str]:
    if not isinstance(budget.costs, Mapping) or not are_names(list(budget.costs)):
        yield "`budget.costs` must map activities, or their names, to prices"
    if not isinstance(budget.overshoot, int | float) or budget.overshoot < 0:
        yield "`budget.overshoot` must be an amount of zero or more"
    yield from length_problems("budget.period", budget.period)


def _policy_fields(budget: Budget) -> dict[str, Any]:
    return {"costs": budget.costs, "overshoot": budget.overshoot, "budget_period": budget.period}


BUDGET = Topic(
    "budget",
    check=check_budget,
    needs_checkpoint=True,
    part=Part("budget", Budget, steps=["costs"], problems=_problems, policy_fields=_policy_fields),
    endings={"out-of-budget": Ending("budget", "stopped", is_limit=True)},
    declarations=lambda policy: (declared_step("`budget.costs`", name) for name in policy.costs),
)
