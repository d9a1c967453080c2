"""The table of attempts, success, latency and spend for each step and tenant."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tenantkit.checks.budget.check import charges
from tenantkit.checks.owners import Owners
from tenantkit.model.durations import format_roughly
from tenantkit.model.errors import UsageError
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.report.happenings import happenings_of
from tenantkit.report.text import natural_order


@dataclass(frozen=True, kw_only=True)
class StepFigures:
    """One row. Its sums can be added up over tests, steps or tenants."""

    step: str = ""
    tenant: str = ""
    attempts: int = 0
    completed: int = 0
    ended: int = 0
    seconds: float = 0
    """From scheduling to the end, retries included, summed over the steps that ended."""
    longest: float = 0
    spend: float = 0

    @property
    def cells(self) -> tuple[str, ...]:
        """The attempts, the success rate, the mean and longest latency, and the spend."""
        times = (self.seconds / self.ended, self.longest) if self.ended else ()
        # Rounded down, so that one failure never shows as 100%.
        rate = f"{100 * self.completed // self.attempts}%" if self.attempts else ""
        spend = f"{self.spend:,.4f}".rstrip("0").rstrip(".") if self.spend else ""
        return f"{self.attempts:,}", rate, *(tuple(map(format_roughly, times)) or ("", "")), spend


def step_figures_of(scenarios: Iterable[tuple[Trace, Policy]]) -> list[StepFigures]:
    """Over all the scenarios, drawn or not."""
    return totals(row for trace, policy in scenarios for row in _rows(trace, policy))


def totals(rows: Iterable[StepFigures], *, over: str = "") -> list[StepFigures]:
    """One row for each step and tenant, or with `over` one of those two added up."""
    sums: dict[tuple[str, str], StepFigures] = {}
    for row in rows:
        key = (row.step * (over != "step"), row.tenant * (over != "tenant"))
        total = sums.get(key) or StepFigures(step=key[0], tenant=key[1])
        sums[key] = replace(
            total,
            attempts=total.attempts + row.attempts,
            completed=total.completed + row.completed,
            ended=total.ended + row.ended,
            seconds=total.seconds + row.seconds,
            longest=max(total.longest, row.longest),
            spend=total.spend + row.spend,
        )
    return [sums[key] for key in sorted(sums, key=lambda key: [*map(natural_order, key)])]


def _rows(trace: Trace, policy: Policy) -> Iterator[StepFigures]:
    owners = Owners(trace, policy)
    for run in trace.runs:
        for step in happenings_of(run, trace.calls_by_run.get(run.run_id, [])):
            if step.kind == "step":
                seconds = ((step.ended or step.began) - step.began).total_seconds()
                yield StepFigures(
                    step=step.label,
                    tenant=owners.name_of(run),
                    attempts=step.attempts,
                    completed=step.completed,
                    ended=step.ended is not None,
                    seconds=seconds,
                    longest=seconds,
                )
    with contextlib.suppress(UsageError):  # The budget check reports a price that raises.
        for tenant, paid in charges(trace, policy).items():
            yield from (StepFigures(step=c.name, tenant=tenant, spend=price) for c, price in paid)
