"""Trying an amount or a size at the values where a platform's code may take another branch."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import CodeType, ModuleType

from tenantkit.adapter import Size
from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.checks.evidence import Evidence
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import CaseRecord, Trace
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.controls.platform import definitions
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.lab import Lab, RuleEnded
from tenantkit.suites.engine.ledger import Keep

__tracebackhide__ = True

Judge = Callable[[Trace], Verdict]
SIZES = Evidence(
    "sizes tried",
    "suite/no-clean-run",
    "no case ran an activity at any of the sizes",
    "start() cannot use the value that it finds in `case.options`",
)
_MOST_CONSTANTS = 200


async def values_of(lab: Lab, size: Size, topic: str) -> list[int]:
    """Zero, the largest, and both sides of each number in the platform's code."""

    async def read(own: Lab) -> set[int]:
        async with own.scenario() as kit:
            modules = _platform_modules(kit)
        return {number for module in modules for number in _numbers_in(module)}

    found = await lab.require("constants", read)
    constants = sorted((number for number in found if 1 < number <= size.up_to), reverse=True)
    left_out = constants[_MOST_CONSTANTS:]
    smaller = (other.up_to for other in lab.adapter.sizes if other.option == size.option)
    if left_out and not any(left_out[0] <= up_to < size.up_to for up_to in smaller):
        lab.missed(
            f"{size.option} was not tried around {len(left_out)} constants up to {left_out[0]}",
            f"only the largest {_MOST_CONSTANTS} are: add a Size whose `up_to` is {left_out[0]}",
        )
    marks = [*constants[:_MOST_CONSTANTS], math.floor(size.review_above or 0)]
    around = (mark + step for mark in marks for step in (-1, 0, 1))
    return sorted({0, size.up_to, *(value for value in around if 0 <= value <= size.up_to)})


async def violations_at(
    lab: Lab, tenant: Tenant, size: Size, values: Sequence[int], judge: Judge, *, review: bool
) -> None:
    """Run a case with each value. A platform may refuse or fail one, but not get stuck on it.

    With `review` each case asks for one, which is denied. Any other review is approved.
    """

    async def run(some: Sequence[int]) -> tuple[Trace, Verdict]:
        value = some[0]
        try:
            with lab.apart(Keep.SCENARIOS) as own:
                async with own.scenario(reconciles=False) as kit:
                    for value in some:
                        options = {**own.case_options(review=review), size.option: value}
                        await _run_case(own, kit, tenant, options, approve=not review)
        except RuleEnded as error:
            lab.broke_off(f"{tenant.name}'s case with {size.option}={value}", error)
        verdict = judge(kit.trace)
        return kit.trace, replace(verdict, findings=tuple(f for f in verdict.findings if f.fails))

    while values:
        trace, verdict = await run(values)
        tried, values = values[: len(trace.cases) or 1], values[len(trace.cases) or 1 :]
        lab.add(Verdict(verdict.check, examined={"sizes tried": len(_served(trace))}))
        if (status := verdict.status) == "held":
            continue
        while len(tried) > 1:  # Halve them, to name the first value at which it goes wrong.
            first, rest = tried[: len(tried) // 2], tried[len(tried) // 2 :]
            found = (await run(first))[1]
            tried, verdict = (first, found) if found.status == status else (rest, verdict)
        alone = (await run(tried))[1]
        lab.add(alone if alone.status == status else verdict, when=f"with {size.option}={tried[0]}")
        if status == "violated":
            return


def _served(trace: Trace) -> list[CaseRecord]:
    return [case for case in trace.cases if trace.calls_of(case)]


async def _run_case(
    lab: Lab, kit: Harness, tenant: Tenant, options: dict[str, object], *, approve: bool
) -> None:
    run = await answer_or_refusal(kit.start(tenant, None, **options))
    if not isinstance(run, Exception):
        lab.expect_review(run)
        await lab.complete(kit, run, approve=approve)


def _platform_modules(kit: Harness) -> list[ModuleType]:
    """The modules of the packages that its workflows, and its own activities, are defined in."""
    workflows, activities = definitions(kit)
    homes, steps = list(map(inspect.getmodule, workflows)), map(inspect.getmodule, activities)
    homes += (home for home in steps if "site-packages" not in getattr(home, "__file__", ""))
    packages = tuple(f"{home.__package__ or home.__name__}." for home in homes if home)
    return [module for name, module in list(sys.modules.items()) if f"{name}.".startswith(packages)]


def _numbers_in(module: ModuleType) -> Iterator[int]:
    """The constants of compiled code, in which `64 * 1024` is already one number."""
    load = getattr(module.__loader__, "get_code", None)
    waiting = [load(module.__name__)] if load else []
    for item in waiting:
        if isinstance(item, CodeType | tuple | frozenset):
            waiting += item.co_consts if isinstance(item, CodeType) else item
        elif isinstance(item, int | float) and math.isfinite(item):
            yield math.floor(item)
