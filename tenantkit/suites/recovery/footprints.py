"""What each step of a clean case does to the effects, which tells how to order and group faults."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenantkit.checks.recovery.contents import stored_at
from tenantkit.checks.recovery.writes import writes_of
from tenantkit.model.trace import Call, Effect
from tenantkit.runtime.controls.hooks import effects_now
from tenantkit.runtime.controls.stores import take_inventory
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.clean_runs import numbered
from tenantkit.suites.engine.lab import Lab

__tracebackhide__ = True

Use = tuple[str, int | None]
"""A step, and which use of it."""


@dataclass(frozen=True)
class Footprints:
    """Of one tenant's case."""

    writers: frozenset[str]
    """The steps that write, or after which the adapter lists other effects."""
    lowered: Mapping[Use, frozenset[Hashable]]
    """For each use of a step, what it lowers among the amounts that another raises."""


async def footprints_of(lab: Lab) -> Footprints:
    """Those of the first tenant's ordinary case."""
    return (await lab.run_once("footprints", _survey))[1] or Footprints(frozenset(), {})


async def _survey(lab: Lab) -> Footprints:
    clean = await lab.baseline(lab.tenants[0])
    writes = {w.use for w in writes_of(clean.trace, clean.trace.cases[0])}
    writers = {call.name for call in clean.uses if call.use in writes}
    steps = dict.fromkeys(call.name for call in clean.uses if call.kind == "activity")
    if not lab.has("effects"):
        may_store = writes or lab.adapter.outside_stores
        overwriting = await _overwriting(lab, [*steps]) if may_store and len(clean.uses) > 1 else []
        # Hashes do not show which way a number went, so no two of these may share a scenario.
        return Footprints(frozenset(writers), {use: frozenset([use]) for use in overwriting})
    changes = await _changes(lab, [*steps])
    writers |= {step for (step, _), change in changes.items() if any(change.values())}
    raised = {amount for change in changes.values() for amount in +change}
    lowered = {use: frozenset(raised & (-change).keys()) for use, change in changes.items()}
    return Footprints(frozenset(writers), lowered)


async def _changes(lab: Lab, steps: Sequence[str]) -> dict[Use, Counter[Hashable]]:
    """What each use does to the amounts in the adapter's effects."""
    changes: dict[Use, Counter[Hashable]] = {}
    async with lab.scenario() as kit:
        before = _amounts(await effects_now(kit))
        async for uses in _stops(lab, kit, steps):
            now = _amounts(await effects_now(kit))
            change = now.copy()
            change.subtract(before)
            before = now
            changes |= dict.fromkeys(uses, change)
    return changes


async def _overwriting(lab: Lab, steps: Sequence[str]) -> list[Use]:
    """The uses that change a stored number, or remove a record."""
    stops: list[list[Use]] = []
    async with lab.scenario() as kit:
        async for uses in _stops(lab, kit, steps):
            await take_inventory(kit, str(len(stops)))
            stops.append(uses)
    held = [stored_at(kit.trace, str(stop)) for stop in range(len(stops))]
    changes = zip(stops[1:], held, held[1:], strict=False)
    return [use for uses, before, now in changes if before.loses_amounts(now) for use in uses]


async def _stops(lab: Lab, kit: Harness, steps: Sequence[str]) -> AsyncIterator[list[Use]]:
    """Stop after each step's first use, and at the end. Give the uses since the last stop."""
    holds = [kit.stub(step).holds(after=True) for step in steps]
    run, seen = await kit.start(lab.tenants[0]), set[Use]()
    for step, hold in (*zip(steps, holds, strict=True), (None, None)):
        await (lab.lead_to(kit, run, step) if step else lab.complete(kit, run))
        yield (uses := [use for use in _uses(run.calls()) if use not in seen])
        seen.update(uses)
        if hold:
            hold.remove()


def _uses(calls: Sequence[Call]) -> Iterator[Use]:
    return ((call.name, nth) for call, nth in numbered({c.use: c for c in calls}.values()))


def _amounts(effects: Sequence[Effect]) -> Counter[Hashable]:
    """How many effects each key has, and the sum of each number in their data."""
    amounts: Counter[Hashable] = Counter()

    def add(path: tuple[object, ...], data: Any) -> None:
        if isinstance(data, int | float):
            amounts[path] += data  # type: ignore[assignment]
        elif isinstance(data, dict | list):
            amounts[path] += len(data)
            for name, item in data.items() if isinstance(data, dict) else enumerate(data):
                add((*path, name), item)

    for effect in effects:
        amounts[effect.tenant, effect.key] += 1
        add((effect.tenant, effect.key, "data"), effect.data)
    return amounts
