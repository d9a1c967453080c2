"""Completing a trace with its outside calls and log lines, and keeping credentials out of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tenantkit.model.history import Event, Value
from tenantkit.model.locator import Envelope
from tenantkit.model.policy import Policy
from tenantkit.model.stored import Inventory
from tenantkit.model.trace import Call, Message, Trace
from tenantkit.model.withholding import HIDDEN, digest_of, substituted, texts_in
from tenantkit.runtime.observers.outside.credentials import exposures_in
from tenantkit.runtime.observers.outside.records import records_of
from tenantkit.runtime.observers.stores.items import Items, with_writers
from tenantkit.runtime.observers.stores.traffic import describe_calls
from tenantkit.runtime.observers.summaries import Summaries
from tenantkit.runtime.state.scenario_state import ScenarioState


def with_observations(trace: Trace, state: ScenarioState) -> Trace:
    """Each value is searched whole, and only then left out."""
    summaries = Summaries(state.canaries, show_values=state.show_values)
    declared = list(dict.fromkeys((*state.policy.destinations, *trace.destinations)))
    lines = [
        replace(
            line,
            tenant=origin.tenant if origin else line.tenant,
            values=tuple(summaries.of(value.role, value.key, value.data) for value in line.values),
        )
        for line, origin in list(state.recorder.logs)
        if line.workflow not in state.runs.stand_ins
    ]
    items = Items(state, declared, (case.key for case in trace.cases))
    describe_calls(state, items.ownership)
    calls = tuple(records_of(state.recorder.outgoing, declared, summaries, items))
    inventories = (
        Inventory(
            store=items.shown(listing.url),
            alias=items.steady(items.shown(listing.url)),
            moment=listing.moment,
            order=listing.order,
            items=items.held(listing.url, listing.entries, trace),
            is_declared=listing.is_declared,
            unread_because=listing.unread_because,
        )
        for listing in state.recorder.listings
    )
    trace = replace(
        trace,
        messages=(*trace.messages, *lines),
        outside_calls=calls,
        inventories=with_writers(inventories, calls),
        exposures=tuple(exposures_in(trace, state)),
        destinations=tuple(one.shown() for one in declared),
    )
    if state.show_values:
        return trace
    return replace(_without_quotes(trace, state), withheld=_withheld_headers(trace, state))


def _without_quotes(trace: Trace, state: ScenarioState) -> Trace:
    hide = state.quotes()

    def clean(record: Any) -> Any:
        if getattr(record, "error", None):
            record = replace(record, error=hide(record.error))
        if any(value.role == "failure" for value in getattr(record, "values", ())):
            values = (
                replace(v, data=hide(v.data)) if v.role == "failure" else v for v in record.values
            )
            record = replace(record, values=tuple(values))
        return record

    return replace(
        trace,
        runs=tuple(replace(run, events=tuple(map(clean, run.events))) for run in trace.runs),
        calls=tuple(map(clean, trace.calls)),
        refusals=tuple(map(clean, trace.refusals)),
        messages=tuple(map(clean, trace.messages)),
        decisions=tuple(map(clean, trace.decisions)),
        cases=tuple(
            case if case.status == "completed" else replace(case, outcome=hide(case.outcome))
            for case in trace.cases
        ),
    )


def _withheld_headers(trace: Trace, state: ScenarioState) -> Mapping[str, str]:
    """A stand-in for each text in Temporal's headers that the tenant's locators do not need."""
    events = (event for run in trace.runs for event in run.events)
    records: list[Event | Call | Message] = [*events, *trace.calls, *trace.messages]
    headers = {
        repr(value): (record.name, value)
        for record in records
        for value in record.values
        if value.role == "header"
    }
    withheld: dict[str, str] = {}
    needed: set[str] = set()
    for name, header in headers.values():
        texts = {text for text in texts_in(header.data) if not state.policy.lists(text)}
        for text in texts:
            canaries = (state.canaries.of[tenant] for tenant in state.canaries.tenants_in(text))
            withheld[text] = " ".join([HIDDEN + digest_of(text), *canaries])
            changed = replace(header, data=substituted(header.data, {text: withheld[text]}))
            if _ids(state.policy, name, changed) != _ids(state.policy, name, header):
                needed.add(text)
    return {text: stand_in for text, stand_in in withheld.items() if text not in needed}


def _ids(policy: Policy, name: str, header: Value) -> object:
    try:
        return list(policy.identify(Envelope(name=name, values=[header])))
    except Exception as error:  # A locator that parses the header cannot parse its stand-in.
        return type(error)
