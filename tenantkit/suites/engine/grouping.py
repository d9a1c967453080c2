"""Many faults to a scenario. A group only clears its faults: a finding comes from one alone."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from tenantkit.model.verdict import Finding
from tenantkit.suites.engine.agenda import Agenda
from tenantkit.suites.engine.lab import Lab, RuleEnded
from tenantkit.suites.engine.ledger import Keep
from tenantkit.suites.engine.sweep import Outcome, Unit, gather, is_out_of_time, run_apart, sweep

__tracebackhide__ = True

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Suspect(Generic[T]):
    """The member at which a group went wrong, where that can be told."""

    item: T


Together = Callable[[Sequence[T], Lab], Awaitable[Mapping[T, R] | Suspect[T] | None]]


async def sweep_in_groups(
    lab: Lab,
    groups: Iterable[Sequence[T]],
    alone: Callable[[T], Unit[R]],
    together: Together[T, R],
) -> dict[T, R]:
    """Try each item, with the findings that each would give alone, and give their results.

    `together` runs a group in one scenario. It gives a result for each item that was really
    tried; or a suspect, or None, if the case did not end cleanly. Given no items, it runs
    undisturbed.
    """
    return await _GroupedSweep(lab, alone, together).run(groups)


async def run_group(lab: Lab, work: Callable[[Lab], Awaitable[R]]) -> Outcome[R] | None:
    """None if it broke off. Faults that do so only together are no mistake of anyone's."""
    try:
        outcome = await run_apart(lab, work)
    except Exception:
        return None
    return None if outcome.ends_rule else outcome


class _GroupedSweep(Generic[T, R]):
    def __init__(
        self,
        lab: Lab,
        alone: Callable[[T], Unit[R]],
        together: Together[T, R],
    ) -> None:
        self._lab, self._alone, self._together = lab, alone, together
        self._results: dict[T, R] = {}
        self._calm: list[Outcome[Any] | None] = []
        """The scenario with no fault, once it has been needed."""
        self._is_calm_gathered = False

    async def run(self, groups: Iterable[Sequence[T]]) -> dict[T, R]:
        lab, plan = self._lab, self._lab.plan
        agenda = Agenda([i for i in g if self._alone(i).step not in plan.leave_out] for g in groups)
        for group in agenda:
            # The time budget must not drop what a group has already shown to be there.
            is_needed = agenda.has_suspect(group) and not lab.is_violated
            if len(group) > 1 and plan.is_grouped and (is_needed or not is_out_of_time(lab)):
                await self._try(group, agenda)
                continue
            for item in group:
                for outcome in await sweep(lab, [replace(self._alone(item), is_needed=is_needed)]):
                    if outcome.result is not None:
                        self._results[item] = outcome.result
        return self._results

    async def _try(self, group: list[T], agenda: Agenda[T]) -> None:
        self._lab.plan.show(f"{self._alone(group[0]).name} and {len(group) - 1} more")
        outcome = await self._run(group)
        if outcome and isinstance(outcome.result, Suspect):
            agenda.single_out(group, outcome.result.item)
        elif outcome and outcome.result == {}:
            agenda.clear(group, ())
        elif outcome and outcome.result and await self._has_nothing_new(outcome.findings):
            await gather(self._lab, outcome, Keep.EVIDENCE)
            self._results |= outcome.result
            agenda.clear(group, outcome.result)
        else:
            # Each half of a group that hangs might wait out the same deadline again.
            agenda.narrow(group, by_halves=outcome is not None)

    async def _run(self, group: Sequence[T]) -> Outcome[Any] | None:
        return await run_group(self._lab, partial(self._together, group))

    async def _has_nothing_new(self, findings: Sequence[Finding]) -> bool:
        """A finding that needs no fault would have every group narrowed down, for nothing."""
        causes = {_cause(finding) for finding in findings}
        if not causes or None in causes:
            return not causes
        self._calm = self._calm or [await self._run([])]
        calm = self._calm[0]
        if calm is None or {_cause(finding) for finding in calm.findings} != causes:
            return False
        if not self._is_calm_gathered:
            self._is_calm_gathered = True
            await gather(self._lab, calm)
        if self._lab.stops_early and self._lab.is_violated:
            raise RuleEnded
        return True


def _cause(finding: Finding) -> Hashable:
    """None for a violation that would be put at the step of its fault, if it had only one."""
    if finding.severity == "violation" and finding.step is None:
        return None
    return finding.code, finding.severity, finding.step
