"""Comparing what a case did with what it does in reference scenarios, whatever the order."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tenantkit.checks.comparison import Usual
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace


def unordered(data: Any) -> Any:
    """Plain data with its lists sorted, and its floats rounded since a sum depends on the order."""
    if isinstance(data, dict):
        return {key: unordered(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return sorted(map(unordered, data), key=lambda one: json.dumps(one, default=repr))
    return float(f"{data:.10g}") if isinstance(data, float) else data


def scalars(data: Any) -> Iterator[Any]:
    """All that plain data holds, at any depth."""
    if isinstance(data, dict | list | tuple):
        for part in data.values() if isinstance(data, dict) else data:
            yield from scalars(part)
    else:
        yield data


def without_order(trace: Trace) -> Trace:
    """The trace with its outcomes and its effects' data unordered."""
    return replace(
        trace,
        cases=tuple(replace(case, outcome=unordered(case.outcome)) for case in trace.cases),
        effects=tuple(replace(effect, data=unordered(effect.data)) for effect in trace.effects),
    )


def is_as_usual(
    read: Callable[[Trace], dict[str, Any]],
    references: Sequence[Trace],
    trace: Trace,
    policy: Policy,
) -> bool:
    """Whether what is read from a trace of one case is the same wherever the references agree."""

    def reduced(one: Trace) -> Trace:
        return Trace(cases=(replace(one.cases[0], status="completed", outcome=read(one)),))

    usual = Usual([*map(reduced, references)], policy, trace.cases[0].tenant)
    return usual.ends_alike(reduced(trace).cases[0])
