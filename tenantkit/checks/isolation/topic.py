"""How isolation fits into the harness and the suites."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tenantkit.checks.declared import CLOSE, Declaration, declared_step, name_of, unmatched
from tenantkit.checks.isolation.check import check_isolation
from tenantkit.checks.isolation.statements import declared_column
from tenantkit.checks.owners import addressed_steps, call_envelope, message_envelope
from tenantkit.checks.topic import Need, Topic
from tenantkit.model.answers import SHAPE_ERRORS
from tenantkit.model.errors import did_you_mean
from tenantkit.model.locator import Envelope, Locator, column_of
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding


def _declarations(policy: Policy) -> Iterator[Declaration]:
    yield from (_locator(spec, policy) for spec in policy.tenant_of if not column_of(spec))
    yield from map(declared_column, policy.tenant_columns)
    for name in sorted(policy.filters_in_code):
        yield declared_step("`filters_in_code`", name, hides=False)
    yield from (declared_step("`shared`", name, hides=False) for name in sorted(policy.shared))


def _unknown_tenants(traces: Sequence[Trace], policy: Policy) -> Iterator[Finding]:
    listed = dict.fromkeys(str(effect.tenant) for trace in traces for effect in trace.effects)
    known = [i for tenant in policy.tenants for i in tenant.all_ids]
    for unknown in (i for i in listed if policy.tenant(i) is None):
        advice = f"Add it to that tenant's `ids`.{did_you_mean(unknown, known)}"
        yield unmatched(f"effects() names {unknown!r}, which is not a known tenant id. {advice}")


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


ISOLATION = Topic(
    "isolation",
    check=check_isolation,
    applies=lambda policy: True,
    needs={
        "tenants": Need("at least two `tenants`", tenants=lambda tenants: len(tenants) > 1),
        "tenant_of": Need("`tenant_of`, such as ['input:0.tenant_id']", ["tenant_of"]),
    },
    declarations=_declarations,
    undeclared=_unknown_tenants,
)
