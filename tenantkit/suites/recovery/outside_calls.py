"""Failing a step's outside calls, one of each sort."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenantkit.checks.recovery.writes import Shape, shape_of
from tenantkit.model.fault import FaultKind
from tenantkit.model.outside import OutsideCall
from tenantkit.suites.engine.lab import Lab, NotChecked
from tenantkit.suites.recovery.transient import Placed, at_each_step, groups_of, sweep_groups

__tracebackhide__ = True

# Later calls of the same sort are most likely a batch, and show nothing new.
_MOST_OF_A_SORT = 3


class Spot(NamedTuple):
    """A call to fail."""

    kind: FaultKind
    call: int
    repeats_a_write: bool


def spots_among(calls: Sequence[OutsideCall]) -> Iterator[Spot]:
    """Of one attempt's calls, those that meet other error handling, or leave other work done."""
    seen: Counter[Shape] = Counter()
    services: set[tuple[str, str]] = set()
    lost: set[tuple[Shape, str]] = set()
    has_written = is_changed = False
    for call in sorted((call for call in calls if call.number), key=lambda call: call.number):
        shape = shape_of(call)
        service = (call.kind, call.path if call.kind == "http" and not call.write else shape[2])
        is_first_write = bool(call.write) and not has_written and call.kind == "http"
        is_new = (service not in services or is_first_write) and not seen[shape]
        if (is_new or is_changed) and seen[shape] < _MOST_OF_A_SORT:
            yield Spot("fail-call", call.number, has_written)
            is_changed = False
        is_remote = call.kind != "file" and not call.destination.startswith("sqlite:")
        if call.write and is_remote and seen[shape] < _MOST_OF_A_SORT:
            if (shape, call.path) not in lost:
                yield Spot("fail-after-call", call.number, True)
            lost.add((shape, call.path))
        seen[shape] += 1
        services.add(service)
        has_written, is_changed = has_written or bool(call.write), is_changed or bool(call.write)


async def sweep_outside_calls(lab: Lab) -> None:
    """A step takes one fault in a scenario, so the steps' nth faults make a round."""
    rounds: dict[tuple[bool, int], list[Placed]] = defaultdict(list)
    tried: set[tuple[object, ...]] = set()
    for fault, review in await at_each_step(lab, "fail"):
        clean = await lab.baseline(lab.tenants[0], review=review)
        use = clean.faults("fail")[fault]
        calls = [c for c in clean.trace.outside_calls if c.use == use.use and c.attempt == 1]
        if (path := (fault.step, *map(shape_of, calls))) in tried:
            continue
        tried.add(path)
        counts: Counter[bool] = Counter()
        for kind, number, repeats in spots_among(calls):
            counts[repeats] += 1
            placed = Placed(replace(fault, kind=kind, call=number), review)
            rounds[repeats, counts[repeats]].append(placed)
    if not rounds:
        raise NotChecked("no step was seen to make an outside call")
    groups: list[list[Placed]] = []
    for (repeats, _), some in sorted(rounds.items()):
        groups += await groups_of(lab, "fail-call" if repeats else "fail", some)
    await sweep_groups(lab, groups)
