"""What changed in a step that still replays."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.converter import WorkflowSerializationContext

from tenantkit.histories.history import History
from tenantkit.histories.payloads import Decoder
from tenantkit.model.history import Role
from tenantkit.model.withholding import stands_for
from tenantkit.replay import options
from tenantkit.replay.options import Change
from tenantkit.replay.pairing import Step
from tenantkit.replay.rules import AcceptedDrift, ReplayRules
from tenantkit.replay.values import ABSENT, Spot, differences
from tenantkit.sdk.compat import activity_context
from tenantkit.sdk.source_lines import is_in_the_code

UNDECODABLE = "undecodable"
_SPOTS_SHOWN = 5
_ROLES: Mapping[str, Role] = {
    "input": "input",
    "result": "result",
    "headers": "header",
    "memo": "memo",
    "search-attributes": "search-attribute",
}
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 120


@dataclass(frozen=True)
class Drift:
    """One kind of change in one step."""

    kind: str
    recorded: Step
    current: Step
    what: str
    """A description of the change, without payload values."""
    now: str = ""
    """The new value as text. It may come from a payload."""
    values: str = ""
    """The payload values before and after."""
    accepted: AcceptedDrift | None = None
    """The `accept-drift` entry that covers the changed field, if any."""
    gist: str = ""
    """`what` without the values, if they are each run's own."""


class DriftFinder:
    """Compares the paired steps of one history, in order."""

    def __init__(self, history: History, decoder: Decoder, rules: ReplayRules) -> None:
        self.found: list[Drift] = []
        self._history = history
        self._decoder = decoder
        self._rules = rules
        self._start = history.events[0].workflow_execution_started_event_attributes
        self._memo = dict(self._start.memo.fields)
        # The time-skipping server, which numbers no tasks, leaves some fields out of events.
        self._complete_events = history.events[0].task_id != 0
        self._pair: tuple[Step, Step]

    async def compare(self, recorded: Step, current: Step) -> None:
        """Add to `found` whatever differs between an event and its command."""
        self._pair = recorded, current
        was, now = recorded.body, current.body
        match recorded.kind:
            case "activity":
                await self._activity(was, now)
            case "child":
                await self._child(was, now)
            case "continue-as-new":
                await self._continue_as_new(was, now)
            case "signal":
                await self._signal(was, now)
            case "cancel-workflow":
                self._target(was, now.workflow_execution)
            case "nexus operation":
                for part in ("endpoint", "service", "operation"):
                    self._routing("target", part, getattr(was, part), getattr(now, part))
                self._options("timeouts", options.nexus_timeouts(was, now, self._start))
                await self._listed("input", _optional(was, "input"), _optional(now, "input"))
                self._options("headers", self._nexus_headers(was.nexus_header, now.nexus_header))
            case "timer":
                self._timer(was, now)
            case "upsert-memo":
                self._memo |= was.upserted_memo.fields
                await self._named("memo", was.upserted_memo.fields, now.upserted_memo.fields)
            case "upsert-search-attributes":
                await self._named("search-attributes", _attributes(was), _attributes(now))
            case "complete":
                await self._listed("result", was.result.payloads, _optional(now, "result"))
            case "fail":
                types = [x.failure.application_failure_info.type or "none" for x in (was, now)]
                self._options("result", [("failure type", *types)] if len(set(types)) > 1 else [])
            case "update":
                await self._update(was.outcome, now)

    def _nexus_headers(self, was: Mapping[str, str], now: Mapping[str, str]) -> Iterator[Change]:
        """They are plain text, whose names the server puts in lower case."""
        before, after = ({k.lower(): v for k, v in side.items()} for side in (was, now))
        for name in sorted({*before, *after}):
            old, new = before.get(name), after.get(name)
            if old == new or stands_for(old, new) or self._rules.ignores_header(name):
                continue
            if self._rules.show_values:
                yield f"header {name}", before.get(name, "none"), after.get(name, "none")
            elif old is None or new is None:
                yield (f"header {name}", *(("none", "set") if old is None else ("set", "none")))
            else:
                yield f"header {name}", "one value", "another"

    async def _activity(self, was: Any, now: Any) -> None:
        self._queue(was, now)
        self._options("timeouts", options.activity_timeouts(was, now, self._start))
        self._options("retry", options.retry_policy(was, now, retries_by_default=True))
        self._options(
            "priority", options.priority(was.priority, now.priority, self._start.priority)
        )
        await self._listed("input", was.input.payloads, now.arguments)
        await self._named("headers", was.header.fields, now.headers)

    async def _child(self, was: Any, now: Any) -> None:
        self._queue(was, now)
        self._namespace(was.namespace, now.namespace)
        self._options("timeouts", options.child_timeouts(was, now, self._start))
        self._options("retry", options.retry_policy(was, now, retries_by_default=False))
        self._options(
            "priority", options.priority(was.priority, now.priority, self._start.priority)
        )
        self._options("options", options.child_options(was, now))
        if self._complete_events:
            self._options("options", options.versioning_override(was, now))
        await self._listed("input", was.input.payloads, now.input)
        await self._named("headers", was.header.fields, now.headers)
        await self._named("memo", was.memo.fields, now.memo)
        if self._complete_events or _attributes(was):
            await self._named("search-attributes", _attributes(was), _attributes(now))

    async def _continue_as_new(self, was: Any, now: Any) -> None:
        own_type = self._history.workflow_type
        self._queue(was, now)
        self._routing(
            "target",
            "workflow type",
            was.workflow_type.name or own_type,
            now.workflow_type or own_type,
        )
        self._options("timeouts", options.continued_timeouts(was, now, self._start))
        if self._complete_events:
            self._options("options", options.continued_options(was, now, self._start))
        await self._listed("input", was.input.payloads, now.arguments)
        if self._complete_events or was.header.fields:
            await self._named("headers", was.header.fields, now.headers)
        # With no memo or search attributes of its own, the next run gets this run's.
        if now.memo and (self._complete_events or was.memo.fields):
            await self._named("memo", was.memo.fields, now.memo)
        elif not now.memo and was.memo.fields and was.memo != self._start.memo:
            inherited = {k: v for k, v in self._memo.items() if k in was.memo.fields}
            await self._named("memo", was.memo.fields, inherited)
        if _attributes(now) and (self._complete_events or _attributes(was)):
            await self._named("search-attributes", _attributes(was), _attributes(now))

    async def _signal(self, was: Any, now: Any) -> None:
        self._routing("target", "signal name", was.signal_name, now.signal_name)
        if now.child_workflow_id:
            target = was.workflow_execution.workflow_id
            self._workflow_id(target, now.child_workflow_id)
        else:
            self._target(was, now.workflow_execution)
        await self._listed("input", was.input.payloads, now.args)
        if self._complete_events or was.header.fields:
            await self._named("headers", was.header.fields, now.headers)

    async def _update(self, outcome: Any, now: Any) -> None:
        before = "failure" if outcome.HasField("failure") else "success"
        after = "success" if now.HasField("completed") else "failure"
        if before != after:
            self._options("result", [("outcome", before, after)])
        elif after == "success":
            await self._listed("result", outcome.success.payloads, [now.completed])

    def _timer(self, was: Any, now: Any) -> None:
        before, after = (options.seconds(x.start_to_fire_timeout) for x in (was, now))
        # A real server rounds the shortest timers up, and cuts the longest down.
        if abs(before - after) > 0.0015 and not options.UNLIMITED <= before < after:
            change = "duration", options.seconds_text(before), options.seconds_text(after)
            self._options("timer", [change])

    def _target(self, was: Any, target: Any) -> None:
        self._namespace(was.namespace, target.namespace)
        self._workflow_id(was.workflow_execution.workflow_id, target.workflow_id)

    def _workflow_id(self, was: str, now: str) -> None:
        self._routing("target", "workflow id", was, now, gist="another workflow id")

    def _queue(self, was: Any, now: Any) -> None:
        own = self._start.task_queue.name
        self._routing("queue", "task queue", was.task_queue.name or own, now.task_queue or own)

    def _namespace(self, was: str, now: str) -> None:
        own = self._history.namespace
        self._routing("namespace", "namespace", was or own, now or own)

    def _routing(self, kind: str, name: str, was: str, now: str, gist: str = "") -> None:
        if was != now:
            what = f"{name} was {was}, is now {now}"
            self.found.append(Drift(kind, *self._pair, what, now, gist=gist))

    def _options(self, kind: str, changes: Iterable[Sequence[str]]) -> None:
        if what := "; ".join(f"{name} was {was}, is now {now}" for name, was, now in changes):
            self.found.append(Drift(kind, *self._pair, what, what))

    async def _listed(self, kind: str, was: Sequence[Payload], now: Sequence[Payload]) -> None:
        if list(was) != list(now):
            before, after = ({str(i): p for i, p in enumerate(side)} for side in (was, now))
            await self._named(kind, before, after)

    async def _named(
        self, kind: str, was: Mapping[str, Payload], now: Mapping[str, Payload]
    ) -> None:
        spots: list[Spot] = []
        for key in sorted({*was, *now}):
            # Indexing a protobuf map would add the key.
            old, new = (side[key] if key in side else None for side in (was, now))  # noqa: SIM401
            if old == new or (kind == "headers" and self._rules.ignores_header(key)):
                continue
            # The event holds only a reference to a payload in external storage.
            if getattr(old, "external_payloads", None):
                continue
            decoder, role = self._decoder_for_step(), _ROLES[kind]
            before = await decoder.value(role, key, old) if old else None
            after = decoder.unencrypted(role, key, new) if new else None
            if new and after and after.unreadable:  # It was handed on still encoded.
                after = await decoder.value(role, key, new)
            if why := (before and before.unreadable) or (after and after.unreadable):
                self.found.append(Drift(UNDECODABLE, *self._pair, why))
                continue
            # Other SDKs write no payload where Python writes None.
            nothing = None if kind == "result" else ABSENT
            found = differences(
                before.data if before else nothing,
                after.data if after else nothing,
                "result" if kind == "result" else f"{role} {key}",
                lossy=self._history.lossy,
            )
            # What a codec encoded still has the credential whose stand-in the code now hands on.
            is_sealed = before and before.sealed
            spots += (one for one in found if not (is_sealed and stands_for(one.now, one.was)))
        step, left = self._pair[0], []
        for spot in spots:
            accepted = self._rules.accepted(
                self._history.workflow_type, step.name or step.kind, kind, "", spot.path
            )
            if accepted and accepted.path:
                self.found.append(Drift(kind, *self._pair, "", accepted=accepted))
            else:
                left.append(spot)
        if left:
            self.found.append(self._payload_drift(kind, left))

    def _payload_drift(self, kind: str, found: list[Spot]) -> Drift:
        is_shown = self._rules.show_values
        spots = [(s.path if is_shown else s.masked(is_in_the_code), s.was, s.now) for s in found]
        shown = spots[:_SPOTS_SHOWN]
        what = "; ".join(
            f"{path} {'is new' if was is ABSENT else 'is gone' if now is ABSENT else 'changed'}"
            for path, was, now in shown
        )
        if len(spots) > len(shown):
            what += f"; and {len(spots) - len(shown)} more"
        values = "\n".join(
            f"{path}: {_brief.repr(was)} -> {_brief.repr(now)}" for path, was, now in shown
        )
        return Drift(kind, *self._pair, what, repr([now for _, _, now in spots]), values)

    def _decoder_for_step(self) -> Decoder:
        """A codec may key on the activity or the workflow that a payload was meant for."""
        step, history = self._pair[0], self._history
        if step.kind == "activity":
            queue, step_id = step.body.task_queue.name, step.body.activity_id
            return self._decoder.within(
                activity_context(
                    history.namespace,
                    history.workflow_id,
                    history.workflow_type,
                    name=step.name,
                    task_queue=queue,
                    step_id=step_id,
                )
            )
        workflow_id = history.workflow_id
        if step.kind == "child":
            workflow_id = step.body.workflow_id
        elif step.kind == "signal":
            workflow_id = step.body.workflow_execution.workflow_id
        namespace = getattr(step.body, "namespace", "") or history.namespace
        return self._decoder.within(
            WorkflowSerializationContext(namespace=namespace, workflow_id=workflow_id)
        )


def _optional(body: Any, field: str) -> list[Payload]:
    return [getattr(body, field)] if body.HasField(field) else []


def _attributes(body: Any) -> Mapping[str, Payload]:
    """Older SDKs' commands hold the map itself. The server and the core add a few of their own."""
    fields = getattr(body.search_attributes, "indexed_fields", body.search_attributes)
    return {k: fields[k] for k in fields if not k.startswith(("Temporal", "BuildIds"))}
