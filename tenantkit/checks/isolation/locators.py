"""Telling a locator that is written wrongly from an identity that is missing."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tenantkit.checks.declared import CLOSE, Declaration, name_of
from tenantkit.checks.owners import addressed_steps, call_envelope, message_envelope
from tenantkit.model.answers import SHAPE_ERRORS
from tenantkit.model.locator import Envelope, Locator, column_of
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace


def declared_locators(policy: Policy) -> Iterator[Declaration]:
    """The entries of `tenant_of` that are not columns."""
    return (_locator(spec, policy) for spec in policy.tenant_of if not column_of(spec))


def _envelopes(trace: Trace) -> Iterator[Envelope]:
    yield from (envelope for run in trace.runs for _, envelope in addressed_steps(run))
    yield from (message_envelope(message) for message in trace.messages if message.kind != "log")
    yield from map(call_envelope, trace.calls)


def _locator(spec: str | Callable[[Envelope], object], policy: Policy) -> Declaration:
    find = Locator.parse(spec).find

    def matches(trace: Trace) -> bool:
        return any(find(envelope) is not None for envelope in _envelopes(trace))

    if isinstance(spec, str):
        mistake = partial(_close_field, spec, policy)
        return Declaration(f"the locator {spec!r}", matches, mistake, had_its_chance=_has_runs)

    def error_on(envelope: Envelope) -> str | None:
        try:
            spec(envelope)
        except SHAPE_ERRORS as error:
            return f"{type(error).__name__}: {error}"
        return None

    def errors(trace: Trace) -> list[str | None]:
        return [None] if matches(trace) else list(map(error_on, _envelopes(trace)))

    def always_raises(trace: Trace) -> str | None:
        """While another locator finds an id, this one may be for other workflows."""
        others = (_locator(other, policy) for other in policy.tenant_of)
        raised = [] if any(other.matches(trace) for other in others) else errors(trace)
        return f"It raised on every call: {raised[0]}" if raised and all(raised) else None

    text = f"the locator {name_of(spec)}"
    return Declaration(text, matches, always_raises, errors=errors, had_its_chance=_has_runs)


def _has_runs(trace: Trace) -> bool:
    return bool(trace.runs)


def _close_field(spec: str, policy: Policy, trace: Trace) -> str | None:
    """Suggest a similarly named field that holds an id. Else it may be for other workflows."""
    role = spec.partition(":")[0]
    others = {_field(other) for other in policy.tenant_of if isinstance(other, str)}
    values = (v for envelope in _envelopes(trace) for v in envelope.values if v.role == role)
    paths = (path for value in values for path in _ids_in(value.data, value.key, policy))
    fields = {_field(path): path for path in paths if _field(path) not in others}
    close = difflib.get_close_matches(_field(spec), fields, 1, CLOSE)
    return f"Did you mean '{role}:{fields[close[0]]}'?" if close else None


def _field(path: str) -> str:
    return path.replace(":", ".").rpartition(".")[2]


def _ids_in(data: Any, path: str, policy: Policy) -> Iterator[str]:
    if isinstance(data, dict):
        for key, item in data.items():
            yield from _ids_in(item, f"{path}.{key}", policy)
    elif isinstance(data, str | int) and policy.tenant(data):
        yield path
