"""Several cases of one tenant in one scenario, each judged as if it had been the only one."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tenantkit.model.fault import Fault
from tenantkit.model.trace import CaseRecord, Effect, Trace
from tenantkit.runtime.controls.disturbances import disarm_faults, share_data
from tenantkit.runtime.controls.hooks import effects_now
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.lab import Lab

__tracebackhide__ = True

_FIRST_KEY = "case-1"


class Earlier(NamedTuple):
    """A case that runs to its end before the one that the scenario is about."""

    run: Callable[[Harness, str], Awaitable[None]]
    """It is given the case's key."""
    faults: Sequence[Fault] = ()
    review: bool = False
    is_lost: bool = False


class Series:
    """The earlier cases have other keys, and the data of a first case."""

    def __init__(self, earlier: Sequence[Earlier]) -> None:
        self._earlier = earlier
        self._keys = [f"case-{number}" for number in range(2, len(earlier) + 2)]
        self._effects: list[Sequence[Effect]] = []

    async def run(self, lab: Lab, kit: Harness, *, reads_counters: bool) -> None:
        """Run the earlier cases, and note the effects, and perhaps the spending, after each."""
        share_data(kit, dict.fromkeys(self._keys, _FIRST_KEY))
        for key, case in zip(self._keys, self._earlier, strict=True):
            if not self._effects:
                self._effects.append(await effects_now(kit))
            kit.inject(*case.faults)
            await case.run(kit, key)
            await lab.reconcile(kit)
            await (kit.checkpoint() if reads_counters else kit.settle())
            disarm_faults(kit)
            self._effects.append(await effects_now(kit))

    def views(self, trace: Trace, tenant: str) -> Iterator[Trace]:
        """For each earlier case and then the last, a trace in which it is the tenant's first."""
        if not self._earlier:
            yield trace
            return
        own = {case.key: case for case in reversed(trace.cases) if case.tenant == tenant}
        cases = [own[key] for key in (*self._keys, _FIRST_KEY)]
        ends = [*(case.start_order for case in cases[1:]), math.inf]
        effects = [*self._effects, trace.effects]
        for case, end, before, after in zip(cases, ends, effects, effects[1:], strict=False):
            yield replace(
                trace,
                cases=(replace(case, key=_FIRST_KEY, outcome=_renamed(case.outcome, case)),),
                messages=tuple(m for m in trace.messages if case.start_order <= m.order < end),
                effects=tuple(
                    replace(e, **_renamed({"key": e.key, "undoes": e.undoes, "data": e.data}, case))
                    for e in (*effects[0], *_new(before, after))
                ),
            )


def _new(before: Sequence[Effect], after: Sequence[Effect]) -> Iterator[Effect]:
    old = Counter(map(repr, before))
    for effect in after:
        old[repr(effect)] -= 1
        if old[repr(effect)] < 0:
            yield effect


def _renamed(data: Any, case: CaseRecord) -> Any:
    return json.loads(re.sub(rf"{re.escape(case.key)}(?!\d)", _FIRST_KEY, json.dumps(data)))
