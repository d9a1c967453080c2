"""Running an exported history again on today's code."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from temporalio import activity
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import WorkflowUpdateFailedError, WorkflowUpdateStage
from temporalio.common import RawValue
from temporalio.converter import DataConverter, WorkflowSerializationContext
from temporalio.exceptions import ApplicationError

from tenantkit.checks.owners import start_envelope
from tenantkit.histories.history import History
from tenantkit.histories.reader import read_histories
from tenantkit.histories.runs import decode_run, kind_of
from tenantkit.model.errors import UsageError
from tenantkit.model.history import Event, Run
from tenantkit.model.tenant import Tenant
from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.control.client import given_headers
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.attempts import current_attempt
from tenantkit.runtime.state.pending import time_of
from tenantkit.runtime.workers.holds import Abandoned, park
from tenantkit.runtime.workers.stubs import Answer, StubState
from tenantkit.unpatched import asyncio

_ENDINGS = ("Completed", "Failed", "TimedOut")
_STEP_ENDS = {
    f"{step}{end}" for step in ("ActivityTask", "ChildWorkflowExecution") for end in _ENDINGS
}
_BEFORE_TIMEOUT = timedelta(seconds=1)


@dataclass(eq=False)
class _Recorded:
    """How one step of the incident ended."""

    event: Event
    result: Payloads
    failure: Failure | None
    claimed_by: tuple[str, str] | None = None
    is_due: bool = False


def read_incident(history: str | Path | History) -> History:
    """The one history that a path holds."""
    if isinstance(history, History):
        return history
    found = list(read_histories([history]))
    for item in found:
        if not isinstance(item, History):
            raise UsageError(f"{history} cannot be rerun: {item.message}")
    if len(found) != 1 or not isinstance(found[0], History):
        raise UsageError(f"{history} holds {len(found)} histories: pick one with read_histories")
    return found[0]


class Incident:
    """Sends a new run the recorded run's inputs, in the same order and at the same times."""

    _decoded: Run

    def __init__(self, scenario: Scenario, history: History, until_event: int | None) -> None:
        last = history.events[-1].event_id
        if until_event is not None and not 1 <= until_event <= last:
            raise UsageError(f"until_event must be from 1 to {last}, not {until_event}")
        self._scenario = scenario
        self._history = history
        self._events = [e for e in history.events if e.event_id <= (until_event or last)]
        self._start = history.events[0].workflow_execution_started_event_attributes
        self._recorded: dict[int, _Recorded] = {}
        self._client = scenario.client(None)
        self._converter = self._client.data_converter.with_context(
            WorkflowSerializationContext(
                namespace=history.namespace, workflow_id=history.workflow_id
            )
        )
        self._workflow_id = history.workflow_id or "incident"

    async def prepare(self) -> tuple[str, list[RawValue], dict[str, Any]]:
        """Stub the recorded steps. Gives the workflow's type, arguments and start options."""
        self._decoded = await decode_run(
            self._history, self._scenario.state.decoder(self._client.namespace)
        )
        for raw, event in zip(self._events, self._decoded.events, strict=False):
            if unreadable := next((v.unreadable for v in event.values if v.unreadable), None):
                raise UsageError(
                    f"event {event.id} of the incident cannot be decoded: {unreadable}"
                )
            if event.local or event.kind in _STEP_ENDS:
                self._recorded[event.id] = _ending_of(raw, event)
        for name in {recorded.event.name for recorded in self._recorded.values()}:
            self._stub(name)
        memo = {key: (await self._raw([p]))[0] for key, p in self._start.memo.fields.items()}
        options: dict[str, Any] = {"id": self._workflow_id, "memo": memo}
        if self._start.task_queue.name in self._scenario.pool.polled_queues():
            options["task_queue"] = self._start.task_queue.name
        return self._history.workflow_type, await self._raw(self._start.input.payloads), options

    async def tenant(self) -> Tenant | None:
        """The recorded run's tenant, if the adapter's locators find one."""
        return self._scenario.policy.named_by(start_envelope(self._decoded))

    @contextlib.contextmanager
    def original_headers(self, headers: Mapping[str, Payload] | None = None) -> Iterator[None]:
        """Send recorded headers with the client calls made within; by default the start's."""
        token = given_headers.set(dict(self._start.header.fields if headers is None else headers))
        try:
            yield
        finally:
            given_headers.reset(token)

    async def play(self, run: CaseHandle) -> None:
        """Deliver each recorded event once the new run is idle and ready for it."""
        state, self._workflow_id = self._scenario.state, run.workflow_id
        shift = state.clock.now() - time_of(self._events[0])
        timers: dict[str, datetime] = {}
        for raw in self._events:
            kind, due = kind_of(raw.event_type), time_of(raw) + shift
            attributes = getattr(raw, raw.WhichOneof("attributes") or "event_time")
            if kind == "TimerStarted":
                # The new run lags a little, and so do its timers.
                await self._advance_to(state.clock.now())
                timers[attributes.timer_id] = (
                    state.clock.now() + attributes.start_to_fire_timeout.ToTimedelta()
                )
            elif kind == "TimerFired":
                await self._advance_to(timers[attributes.timer_id])
            elif raw.event_id in self._recorded:
                await self._end_step(self._recorded[raw.event_id], due)
            elif kind == "WorkflowExecutionSignaled":
                await self._advance_to(due)
                with self.original_headers(attributes.header.fields):
                    await run.signal(
                        attributes.signal_name, *await self._raw(attributes.input.payloads)
                    )
            elif kind == "WorkflowExecutionUpdateAccepted":
                await self._advance_to(due)
                await self._update(run, raw)
            elif kind == "WorkflowExecutionCancelRequested":
                await self._advance_to(due)
                await run.cancel()
        await self._advance_to(time_of(self._events[-1]) + shift)

    def _stub(self, name: str) -> None:
        def claim() -> _Recorded | None:
            step = None
            if activity.in_activity():
                info = activity.info()
                step = (info.workflow_run_id or "", info.activity_id)
                run = self._scenario.state.runs.by_id[step[0]]
                if (
                    self._workflow_id
                    != (run.parent if run.stubbed and run.parent else run).workflow_id
                ):
                    return None
            uses = sorted(
                (r for r in self._recorded.values() if r.event.name == name),
                key=lambda r: r.event.begun_by or r.event.id,
            )
            found = next((r for r in uses if step and r.claimed_by == step), None)
            found = found or next((r for r in uses if r.claimed_by is None), None)
            if found and step:
                found.claimed_by = step
            return found

        async def answer(*_: Any) -> Any:
            recorded = claim()
            assert recorded is not None
            return await self._answer(recorded)

        rule = StubState(
            name,
            signature=None,
            tenant=None,
            when=lambda *_: claim(),
            is_default=True,
            location=self._history.source,
        )
        rule.answers.append(Answer("runs", answer))
        self._scenario.context.stubs.rules.append(rule)

    async def _answer(self, recorded: _Recorded) -> Any:
        attempt, event = current_attempt(), recorded.event
        assert attempt is not None
        if event.kind == "ActivityTaskTimedOut":
            raise Abandoned
        if not event.local:
            # The recorded time includes retries, which one attempt may not be allowed to last.
            limit = attempt.deadline and attempt.deadline - _BEFORE_TIMEOUT
            state = self._scenario.state
            await park(
                attempt, state, self._client, until=limit, holding=lambda: not recorded.is_due
            )
        if recorded.failure is not None:
            raise await recorded_error(recorded.failure, self._converter)
        return next(iter(await self._raw(recorded.result.payloads)), None)

    async def _end_step(self, recorded: _Recorded, due: datetime) -> None:
        await self._advance_to(due)
        overridden = [
            r for r in self._scenario.context.stubs.named(recorded.event.name) if not r.is_default
        ]
        if not overridden and not await self._is_called(recorded):
            raise self._diverged(recorded.event.id, f"it has not called {recorded.event.name}")
        recorded.is_due = True
        self._scenario.state.progress.tick()
        self._scenario.state.clock.notify()

    async def _is_called(self, recorded: _Recorded) -> bool:
        """Give the new run time to catch up, as its timeouts fire a little later."""
        scenario = self._scenario
        runs = scenario.state.runs.by_id.values()
        run = next(run for run in runs if run.workflow_id == self._workflow_id)
        async with scenario.watchdog.waiting("rerunning the incident"):
            await scenario.driver.run_until(lambda: bool(recorded.claimed_by) or run.closed, run)
        return recorded.claimed_by is not None

    async def _update(self, run: CaseHandle, raw: HistoryEvent) -> None:
        request = raw.workflow_execution_update_accepted_event_attributes.accepted_request.input
        args = await self._raw(request.args.payloads)
        with self.original_headers(request.header.fields):
            async with self._scenario.watchdog.waiting(f"the incident's update {request.name}"):
                accepted = WorkflowUpdateStage.ACCEPTED
                update = await run.handle.start_update(
                    request.name, args=args, wait_for_stage=accepted
                )
                await self._scenario.driver.settle()
        history = await run.handle.fetch_history()
        ids = [
            e.workflow_execution_update_accepted_event_attributes.protocol_instance_id
            for e in history.events
        ]
        if update.id not in ids:
            with contextlib.suppress(TimeoutError):
                try:
                    await asyncio.wait_for(update.result(), self._scenario.state.limits.patience)
                except WorkflowUpdateFailedError as error:
                    why = f"it rejects the update {request.name}: {error.cause}"
                    raise self._diverged(raw.event_id, why) from None

    async def _advance_to(self, moment: datetime) -> None:
        scenario = self._scenario
        async with scenario.watchdog.waiting("rerunning the incident"):
            await scenario.driver.advance(max(moment - scenario.state.clock.now(), timedelta(0)))

    async def _raw(self, payloads: Any) -> list[RawValue]:
        return await raw_values(payloads, self._converter)

    def _diverged(self, event_id: int, why: str) -> Exception:
        return self._scenario.state.alarm.stuck(
            Finding(
                "incident/diverged",
                f"today's code does not follow the incident to event {event_id}: {why}",
                places=(Place("recorded", self._workflow_id, "", event_id, self._history.source),),
            )
        )


async def raw_values(payloads: Sequence[Payload], converter: DataConverter) -> list[RawValue]:
    """Recorded payloads as values that can be sent again."""
    codec = converter.payload_codec
    decoded = await codec.decode(list(payloads)) if codec and payloads else payloads
    return [RawValue(payload) for payload in decoded]


async def recorded_error(failure: Failure, converter: DataConverter) -> ApplicationError:
    """The error that ends a step as it ended then, after whatever retries it had."""
    error = await converter.decode_failure(Failure.FromString(failure.SerializeToString()))
    return ApplicationError(
        getattr(error, "message", str(error)),
        *getattr(error, "details", ()),
        type=str(getattr(error, "type", None) or type(error).__name__),
        non_retryable=True,
    )


def _ending_of(raw: HistoryEvent, event: Event) -> _Recorded:
    attributes = getattr(raw, str(raw.WhichOneof("attributes")))
    failure = None
    if event.kind == "ChildWorkflowExecutionTimedOut":
        failure = Failure(message="the child timed out")
    elif "failure" in attributes.DESCRIPTOR.fields_by_name and attributes.HasField("failure"):
        failure = attributes.failure
    if event.local:
        return _Recorded(event, attributes.details.get("result", Payloads()), failure)
    return _Recorded(event, getattr(attributes, "result", Payloads()), failure)
