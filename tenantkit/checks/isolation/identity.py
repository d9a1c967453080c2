"""A run's steps carry its own tenant's identity: never another's, and never lost on the way."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from tenantkit.checks.isolation.locators import declared_locators
from tenantkit.checks.owners import (
    INCOMING,
    STEPS,
    Owners,
    addressed_steps,
    call_envelope,
    message_envelope,
    place,
    start_envelope,
    step_envelope,
)
from tenantkit.model.history import BEGINS_A_STEP, Event, Run, Value
from tenantkit.model.locator import Envelope, Locator
from tenantkit.model.policy import Policy
from tenantkit.model.refs import WorkflowRef
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Message, Trace
from tenantkit.model.verdict import WRONG_START, Finding, Place


def probed(trace: Trace) -> set[tuple[str, int]]:
    """The run id and event id of each message that the test sent as another tenant."""
    unclaimed: dict[tuple[WorkflowRef, str, str], list[tuple[str, Event]]] = {}
    for run in trace.runs:
        for event in (event for event in run.events if event.kind in INCOMING):
            key = (run.workflow, event.kind, event.name)
            unclaimed.setdefault(key, []).append((run.run_id, event))
    claimed = set()
    for message in trace.messages:
        if not message.probe or (message.kind == "signal" and message.error):
            continue
        # One update is written as several kinds of event.
        for kind in (kind for kind, sent_as in INCOMING.items() if sent_as == message.kind):
            events = unclaimed.get((message.workflow, kind, message.name), [])
            alike = [entry for entry in events if _agree(message.values, entry[1].values, "input")]
            if alike:
                run_id, event = entry = min(alike, key=lambda entry: _distance(message, entry[1]))
                events.remove(entry)
                claimed.add((run_id, event.id))
    return claimed


def _agree(sent: Sequence[Value], recorded: Sequence[Value], role: str) -> bool:
    ours, theirs = ([v for v in values if v.role == role] for values in (sent, recorded))
    return ours == theirs or any(value.unreadable for value in (*ours, *theirs))


def _distance(message: Message, event: Event) -> tuple[bool, float]:
    apart = abs((event.time - message.time).total_seconds())
    return not _agree(message.values, event.values, "header"), apart


def identity_findings(trace: Trace, policy: Policy, owners: Owners) -> Iterator[Finding]:
    """Foreign, unknown and lost identities."""
    probes = probed(trace)
    for run in trace.runs:
        if owner := owners.of(run):
            yield from _foreign_namespaces(run, owner, policy)
            for found in _foreign_steps(run, owner, policy, probes):
                is_start = found.event_id == run.events[0].id and owners.origin(run) is None
                yield replace(found, cause=WRONG_START) if is_start else found
        elif owners.is_shared(run):
            yield from _shared_steps(run, policy)
    for call in trace.calls:
        if call.kind == "local-activity" and call.tenant and call.attempt == 1:
            ids = policy.identify(call_envelope(call))
            owner = policy.tenant(call.tenant)
            strangers = (n for one in ids if (n := _named(*one, policy)) and _is_foreign(n, owner))
            if named := next(strangers, None):
                step = f"local activity {call.name}"
                where = Place("found", call.workflow_id, call.run_id, None, step, step=call.name)
                yield _foreign(step, call.name, call.tenant, named, where)
    if policy.locators:
        yield from _LostIdentities(trace, policy, owners).findings()


def steps_run_as_others(trace: Trace, policy: Policy) -> Iterator[Finding]:
    """Steps that a workflow started under another tenant's id. Incoming messages are skipped."""
    owners = Owners(trace, policy)
    for run in trace.runs:
        if owner := owners.of(run):
            messages = {(run.run_id, event.id) for event in run.events if event.kind in INCOMING}
            steps = _foreign_steps(run, owner, policy, messages)
            yield from (finding for finding in steps if finding.severity == "violation")


def _foreign_namespaces(run: Run, owner: Tenant, policy: Policy) -> Iterator[Finding]:
    children = (e for e in run.events if e.kind == "StartChildWorkflowExecutionInitiated")
    elsewhere = (child for child in children if child.namespace not in ("", run.namespace))
    for event in (*run.events[:1], *elsewhere):
        namespace, name = event.namespace or run.namespace, event.name or run.workflow_type
        if namespace in ("", owner.namespace or "default"):
            continue
        if hosts := policy.hosted_in(namespace):
            yield Finding(
                "isolation/foreign-namespace",
                f"{owner.name}'s {name} is in {hosts[0]}'s namespace {namespace}",
                places=(place("found", run, event, name),),
                step=name,
                tenant=owner.name,
            )


def _foreign_steps(
    run: Run, owner: Tenant, policy: Policy, probes: Collection[tuple[str, int]]
) -> Iterator[Finding]:
    for event, envelope in addressed_steps(run):
        if (run.run_id, event.id) in probes:
            continue
        step = f"{STEPS[event.kind]} {event.name}".rstrip()
        for locator, found in policy.identify(envelope):
            named = _named(locator, found, policy)
            where = place("found", run, event, f"{step}, {locator.label}")
            if named is not None and _is_foreign(named, owner):
                yield _foreign(step, event.name, owner.name, named, where)
                break
            if named is None and locator.names_a_field:
                yield _unknown(f"{step} in {owner.name}'s run", event.name, owner.name, where)
                break


def _shared_steps(run: Run, policy: Policy) -> Iterator[Finding]:
    """A shared workflow may work for any tenant, but for a known one, and one at a time."""
    for event, envelope in addressed_steps(run):
        if event.kind not in BEGINS_A_STEP:
            continue
        step = f"{STEPS[event.kind]} {event.name} of the shared {run.workflow_type}"
        named = {one: _named(one, found, policy) for one, found in policy.identify(envelope)}
        parents = {parent.name for t in named.values() if t for parent in t.ancestors}
        known = sorted({tenant.name for tenant in named.values() if tenant} - parents)
        unknown = [one.label for one in named if not named[one] and one.names_a_field]
        if unknown:
            where = place("found", run, event, f"{event.name}, {unknown[0]}")
            yield _unknown(step, event.name, None, where)
        elif len(known) > 1:
            yield Finding(
                "isolation/mixed-identity",
                f"{step} carries the identities of {' and '.join(known)}",
                severity="warning",
                places=(place("found", run, event, event.name),),
                step=event.name,
            )


def _named(locator: Locator, any_id: str, policy: Policy) -> Tenant | None:
    """The tenant for an id. Outside a named field, only a listed id counts."""
    if not policy.lists(any_id) and not locator.names_a_field:
        return None
    return policy.tenant_or_organisation(any_id)


def _is_foreign(named: Tenant, owner: Tenant | None) -> bool:
    return owner is not None and named.name not in [t.name for t in (owner, *owner.ancestors)]


def _foreign(step: str, name: str, owner: str, named: Tenant, where: Place) -> Finding:
    return Finding(
        "isolation/foreign-identity",
        f"{step} in {owner}'s run carries {named.name}'s identity",
        places=(where,),
        step=name,
        tenant=owner,
    )


def _unknown(step: str, name: str, owner: str | None, where: Place) -> Finding:
    return Finding(
        "isolation/unknown-tenant",
        f"{step} carries an unknown tenant id",
        severity="inconclusive",
        places=(where,),
        likely="a default used after the tenant id was lost, or an id missing from `Tenant.ids`",
        step=name,
        tenant=owner,
    )


def _is_unreadable(envelope: Envelope) -> bool:
    return any(value.unreadable for value in envelope.values)


class _LostIdentities:
    def __init__(self, trace: Trace, policy: Policy, owners: Owners) -> None:
        self._trace, self._policy, self._owners = trace, policy, owners
        self._owned = [run for run in trace.runs if owners.of(run) and run.events]

    def findings(self) -> Iterator[Finding]:
        yield from self._at_starts()
        yield from self._in_activities()
        yield from self._in_updates()

    @cached_property
    def _wrong_locator(self) -> Finding | None:
        """An id that such a locator misses may well be there."""
        unused = (one for one in declared_locators(self._policy) if not one.matches(self._trace))
        return next(filter(None, (one.mistake_in([self._trace]) for one in unused)), None)

    def _may_have_id(self, envelope: Envelope) -> bool:
        # What is unreadable is reported separately, and is no proof of a lost id.
        return _is_unreadable(envelope) or any(self._policy.identify(envelope))

    def _by_header(self, envelope: Envelope) -> bool:
        # Arguments differ from step to step, but a propagated header belongs on all of them.
        found = () if _is_unreadable(envelope) else self._policy.identify(envelope)
        return any(locator.role == "header" for locator, _ in found)

    def _at_starts(self) -> Iterator[Finding]:
        # The time-skipping server drops a signal-with-start's headers, so the sender counts too.
        starts = (message for message in self._trace.messages if message.kind == "start")
        named = (message for message in starts if self._may_have_id(message_envelope(message)))
        sent_named = {message.workflow for message in named}
        cases = {case.run_id for case in self._trace.cases}
        for run in self._owned:
            origin = self._owners.origin(run)
            if self._may_have_id(start_envelope(run)):
                continue
            if origin is None:
                if run.run_id in cases and run.workflow not in sent_named:
                    yield self._wrong_locator or self._lost(
                        "at the start", run, run.events[0], run.workflow_type
                    )
            elif run.previous_run_id and self._may_have_id(start_envelope(origin)):
                yield self._lost("at continue-as-new", run, run.events[0], run.workflow_type)
            elif self._by_header(start_envelope(origin)):
                yield self._lost("in a child", run, run.events[0], run.workflow_type)

    def _activities(self) -> list[tuple[Run, Event, Envelope]]:
        events = ((r, e) for r in self._owned for e in r.events)
        return [(r, e, step_envelope(r, e)) for r, e in events if e.kind == "ActivityTaskScheduled"]

    def _in_activities(self) -> Iterator[Finding]:
        activities = self._activities()
        with_header = {event.name for _, event, sent in activities if self._by_header(sent)}
        for run, event, sent in activities:
            if event.name in with_header and not self._may_have_id(sent):
                yield self._lost("in an activity", run, event, event.name)

    def _in_updates(self) -> Iterator[Finding]:
        """An API gateway may authorise updates, so report only with evidence of a lost id."""
        runs = {run.workflow: run for run in self._owned if self._by_header(start_envelope(run))}
        updates = [
            message
            for message in self._trace.messages
            if message.kind == "update" and message.tenant
        ]
        with_header = {
            message.name for message in updates if self._by_header(message_envelope(message))
        }
        for message in updates:
            run = runs.get(message.workflow)
            if run is None or message.probe or self._may_have_id(message_envelope(message)):
                continue
            if (
                message.with_start
                or message.name in with_header
                or self._handler_lacks(run, message.name)
            ):
                yield self._lost("in an update", run, None, message.name)

    def _handler_lacks(self, run: Run, update: str) -> bool:
        """Whether the handler began an activity with no identity, where others have a header."""
        activities = [(event, sent) for r, event, sent in self._activities() if r is run]
        ends = (e for e in run.events if e.kind == "WorkflowExecutionUpdateCompleted")
        spans = [range(end.begun_by, end.id) for end in ends if end.name == update and end.begun_by]
        return any(self._by_header(sent) for _, sent in activities) and any(
            event.id in span and not self._may_have_id(sent)
            for event, sent in activities
            for span in spans
        )

    def _lost(self, when: str, run: Run, event: Event | None, step: str) -> Finding:
        owner = self._owners.of(run)
        return Finding(
            "isolation/identity-lost",
            f"the tenant's identity is missing {when}",
            places=(place("found", run, event, step),),
            step=step,
            tenant=owner.name if owner else None,
        )
