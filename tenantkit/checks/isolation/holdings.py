"""All the data in a trace, with the tenant whose work held each piece."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from tenantkit.checks.destinations import Flow, subject_of
from tenantkit.checks.isolation.identity import probed
from tenantkit.checks.owners import Owners
from tenantkit.model.history import UNREAD, Value
from tenantkit.model.outside import OutsideCall
from tenantkit.model.policy import Policy
from tenantkit.model.refs import WorkflowRef
from tenantkit.model.trace import Call, CaseRecord, Message, Trace
from tenantkit.model.verdict import Place


class Holding(NamedTuple):
    """Values that one tenant's work held. The tenant is None for work that is shared."""

    tenant: str | None
    values: Sequence[Value]
    kind: Literal["event", "call", "message", "case", "effect", "outside"]
    step: str
    subject: str
    workflow_id: str
    run_id: str = ""
    event_id: int | None = None
    namespace: str = ""
    lines: tuple[str, ...] = ()
    entry_point: str = ""
    """If they answered a request that the test sent to another tenant's run: by which way in."""

    @property
    def workflow(self) -> WorkflowRef:
        """The workflow that held them."""
        return WorkflowRef(self.namespace, self.workflow_id)

    def at(self, label: str, where: str) -> Place:
        """The place of one of its values."""
        what = f"{self.subject}, {where}"
        return Place(
            label,
            self.workflow_id,
            self.run_id,
            self.event_id,
            what,
            subject=self.subject,
            step=self.step,
            lines=self.lines,
        )

    def unread(self) -> Iterator[tuple[Value, str]]:
        """Each value that could not be fully searched, with the reason."""
        for value in self.values:
            if why := value.unreadable or next(_unread_objects(value.data), None):
                yield value, why


def _entry_points(trace: Trace) -> Iterator[tuple[int, str]]:
    """For each probe, by its id, the action that was under way, or else its own name."""
    latest: dict[tuple[str | None, WorkflowRef], str] = {}
    for message in sorted((one for one in trace.messages if one.probe), key=lambda m: m.order):
        if message.kind == "action":
            latest[message.tenant, message.workflow] = message.name
        yield id(message), latest.get((message.tenant, message.workflow), message.name)


def holdings_of(
    trace: Trace, policy: Policy, owners: Owners, flows: Sequence[Flow]
) -> Iterator[Holding]:
    """Events first, in their order, and then what the histories do not hold."""
    probes = probed(trace)
    for run in trace.runs:
        owner = owners.of(run)
        for event in run.events:
            if event.values and (run.run_id, event.id) not in probes:
                yield Holding(
                    owner.name if owner else None,
                    event.values,
                    "event",
                    event.name or run.workflow_type,
                    f"{event.kind} {event.name}".rstrip(),
                    run.workflow_id,
                    run.run_id,
                    event.id,
                    run.namespace,
                )
    for call in trace.calls:
        subject = f"attempt {call.attempt} of {call.kind} {call.name}"
        yield Holding(call.tenant, call.values, "call", call.name, subject, *_place(call))
    for flow in flows:
        sent, tenant = flow.call, None if flow.is_shared else flow.call.tenant
        subject = subject_of(sent)
        yield Holding(tenant, sent.values, "outside", sent.step, subject, *_place(sent), sent.lines)
    entry_points = dict(_entry_points(trace))
    for message in trace.messages:
        # The test chose a probe's input, so only the platform's response can be a leak.
        values = [v for v in message.values if not message.probe or v.role in ("result", "failure")]
        subject = f"{message.kind} {message.name}"
        yield Holding(
            message.tenant,
            values,
            "message",
            message.name,
            subject,
            *_place(message),
            message.lines,
            entry_points.get(id(message), ""),
        )
    for case in trace.cases:
        values = [Value("result", "outcome", case.outcome)]
        subject = f"case {case.key}"
        yield Holding(case.tenant, values, "case", "", subject, *_place(case))
    for effect in trace.effects:
        owner = policy.tenant(effect.tenant)
        values = [Value("detail", "key", effect.key), Value("detail", "data", effect.data)]
        tenant = owner.name if owner else None
        yield Holding(tenant, values, "effect", effect.key, f"effect {effect.key}", "(outside)")


def _place(record: Call | OutsideCall | Message | CaseRecord) -> tuple[str, str, None, str]:
    return record.workflow_id, record.run_id, None, record.namespace


def _unread_objects(data: Any) -> Iterator[str]:
    if isinstance(data, dict) and UNREAD in data:
        yield f"it holds a {data[UNREAD]}, which is not plain data"
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _unread_objects(item)
