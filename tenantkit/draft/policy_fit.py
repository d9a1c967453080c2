"""Finding a policy that some traces hold under, by running the checks on each guess."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tenantkit.checks.declarations import check_declarations
from tenantkit.checks.isolation.check import check_isolation
from tenantkit.checks.owners import Owners, addressed_steps, involves_tenants, start_envelope
from tenantkit.model.history import Run
from tenantkit.model.locator import PAYLOAD_ROLES, Envelope
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding

LONGEST_ID = 100
# The likeliest first.
_WORDS = ("tenant", "workspace", "organi[sz]ation", "org", "account", "company", "team", "customer")
# An account's or a customer's key is usually a credential, and findings quote tenants' ids.
_LOOKS_LIKE_AN_ID = [
    re.compile(
        rf"(^|[_.:-]){word}([_.-]?(id|slug|uuid{'|key' if word == 'tenant' else ''}))?$",
        re.IGNORECASE,
    )
    for word in _WORDS
]
_FIELD_NAME = re.compile(r"[A-Za-z_][A-Za-z_-]*(\d\d?[A-Za-z_-]*)?")


@dataclass(frozen=True)
class Fit:
    """The lines of a policy, and what had to give way."""

    locators: Sequence[str] = ()
    shared: dict[str, set[str]] = field(default_factory=dict)
    """The workflow types that fail unless they are shared, with the codes that they fail with."""
    others: dict[str, set[str]] = field(default_factory=dict)
    """The locators that were left out, with the codes that they would have caused, if any."""

    def policy(self) -> Policy:
        """With no list of tenants, since another run of the same tests may make up other ids."""
        return Policy(tenant_of=self.locators, shared=frozenset(self.shared), unlisted=Tenant)


class Candidates:
    """The fields of some runs that look like tenant ids."""

    def __init__(self, runs: Sequence[Run]) -> None:
        found = defaultdict[str, set[str]](set)
        for run in runs:
            for _, envelope in addressed_steps(run):
                for locator, any_id in _ids_in(envelope):
                    found[locator].add(any_id)
        self.ids = {any_id for ids in found.values() for any_id in ids}
        # A key that is some tenant's id belongs to a map, and is data.
        self._found = {k: ids for k, ids in found.items() if self.ids.isdisjoint(k.split(".")[1:])}
        self._at_starts = Counter(k for run in runs for k, _ in _ids_in(start_envelope(run)))

    def fit(self, traces: Sequence[Trace]) -> Fit:
        """The likeliest locator, with each other of its kind that makes no more types fail."""
        found, counts = self._found, self._at_starts
        ranked = sorted(found, key=lambda one: (not counts[one], _rank(one), -counts[one], one))
        if not ranked or not counts[best := ranked[0]]:
            return Fit(others={one: set() for one in ranked})
        fit, others = _with_shared([best], traces), dict[str, set[str]]()
        for one in ranked[1:]:
            is_alike = found[one] <= found[best] or _rank(one) == _rank(best)
            wider = _with_shared([*fit.locators, one], traces) if is_alike else fit
            more = [codes for kind, codes in wider.shared.items() if kind not in fit.shared]
            if is_alike and not more:
                fit = wider
            else:
                others[one] = {code for codes in more for code in codes}
        return replace(fit, others=others)


def _with_shared(locators: Sequence[str], traces: Sequence[Trace]) -> Fit:
    """Share the types that fail, until none does. Sharing one may leave its children unowned."""
    fit = Fit(locators)
    while True:
        policy, more = fit.policy(), defaultdict[str, set[str]](set)
        for trace in traces:
            runs = [run for run in trace.runs if run.workflow_type not in fit.shared]
            for finding in _failures(trace, policy) if runs else ():
                places = {(place.workflow_id, place.run_id) for place in finding.places}
                at = (r for r in runs if places & {(r.workflow_id, r.run_id), (r.workflow_id, "")})
                for run in list(at) or runs:
                    more[run.workflow_type].add(finding.code)
        if not more:
            return fit
        fit = Fit(locators, fit.shared | more)


def _failures(trace: Trace, policy: Policy) -> list[Finding]:
    """What an audit of an exported history would fail on, or else a watched test."""
    if trace.is_exported:
        # No policy helps with these: the user has to give the codec.
        findings = check_isolation(trace, policy).findings
        is_read = not any(f.code == "isolation/unreadable-payload" for f in findings)
        return [finding for finding in findings if finding.fails and is_read]
    trace = _attributed(trace, policy)
    if not involves_tenants(trace, policy):
        return []
    verdicts = check_isolation(trace, policy), check_declarations([trace], policy, "isolation")
    return [finding for verdict in verdicts for finding in verdict.findings if finding.fails]


def _attributed(trace: Trace, policy: Policy) -> Trace:
    """With the tenants that observers would have recorded under this policy."""
    trace = replace(trace, runs=tuple(replace(run, tenant=None) for run in trace.runs))
    owners = Owners(trace, policy)
    names = {run.run_id: owner.name for run in trace.runs if (owner := owners.of(run))}
    calls = tuple(replace(call, tenant=names.get(call.run_id)) for call in trace.calls)
    return replace(trace, calls=calls)


def _ids_in(envelope: Envelope) -> Iterator[tuple[str, str]]:
    for value in (value for value in envelope.values if value.role in PAYLOAD_ROLES):
        for path, leaf in _leaves(value.data, f"{value.role}:{value.key}"):
            if looks_like_an_id(path) and 0 < len(str(leaf)) <= LONGEST_ID:
                yield path, str(leaf)


def _leaves(data: Any, path: str) -> Iterator[tuple[str, str | int]]:
    if isinstance(data, dict) and not _is_a_map(data):
        for key, item in data.items():
            yield from _leaves(item, f"{path}.{key}") if _FIELD_NAME.fullmatch(key) else ()
    elif isinstance(data, list) and len(data) == 1 and not isinstance(data[0], dict):
        yield from _leaves(data[0], path)
    elif isinstance(data, str | int) and not isinstance(data, bool):
        yield path, data


def looks_like_an_id(name: str) -> bool:
    """Whether a field or a parameter is named like a tenant's id."""
    return _rank(name) < len(_WORDS)


def has_fields(data: dict[Any, Any]) -> bool:
    """Whether its keys are names that code gave, and not data."""
    are_names = all(isinstance(key, str) and _FIELD_NAME.fullmatch(key) for key in data)
    return are_names and not _is_a_map(data)


def _is_a_map(data: dict[str, Any]) -> bool:
    """Whether it holds several records of one shape. Its keys are then data, and not fields."""
    shapes = {frozenset(item) if isinstance(item, dict) else None for item in data.values()}
    return len(data) > 1 and len(shapes) == 1 and None not in shapes


def _rank(path: str) -> int:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path)
    matches = (n for n, pattern in enumerate(_LOOKS_LIKE_AN_ID) if pattern.search(words))
    return next(matches, len(_WORDS))
