"""The immutable record of a scenario, or of exported histories, that checks judge."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal
from uuid import UUID

from tenantkit.model.history import Run, Value
from tenantkit.model.options import AttemptError, ScheduleOptions, StepOptions
from tenantkit.model.outside import Destination, Exposure, OutsideCall
from tenantkit.model.refs import OfWorkflow, StepUse
from tenantkit.model.source import SourceLine
from tenantkit.model.stored import Inventory
from tenantkit.model.verdict import Place
from tenantkit.model.withholding import substituted

CallKind = Literal["activity", "local-activity", "child"]
CallStatus = Literal["running", "completed", "failed", "cancelled", "timed-out", "handed-off"]


@dataclass(frozen=True, kw_only=True)
class Call(OfWorkflow):
    """One attempt at an activity, local activity, stubbed child or stubbed Nexus operation.

    Histories omit failed attempts and local activities' arguments; calls have both.
    """

    name: str
    kind: CallKind = "activity"
    tenant: str | None = None
    namespace: str = ""
    workflow_id: str = ""
    run_id: str = ""
    step_id: str = ""
    """Shared by the attempts of one step within a run."""
    task_queue: str = ""
    attempt: int = 1
    started: datetime
    ended: datetime | None = None
    start_order: int = 0
    """Its position in the scenario's record. Unlike timestamps, positions never tie."""
    end_order: int | None = None
    status: CallStatus = "running"
    """`handed-off` means left for asynchronous completion."""
    stubbed: bool = False
    ran: bool = True
    """False if a fault stopped the attempt before the activity or its stub began."""
    error: str | None = None
    values: tuple[Value, ...] = ()
    args: tuple[Any, ...] = field(default=(), compare=False, metadata={"stored": False})
    """The arguments that the activity received. In a loaded trace they are plain data, whose fields
    can also be read as attributes.
    """
    result: Any = field(default=None, compare=False, metadata={"stored": False})
    answers: tuple[tuple[str, Any], ...] = ()
    """Saved results of the adapter's predicates and prices that need the arguments' classes."""
    turn: int = 0
    """If cases are turns, the `start_order` of the turn that made this call."""
    is_loaded: bool = field(default=False, compare=False, metadata={"stored": False})
    """Whether `args` and `result` were rebuilt from plain data, and so have lost their classes."""

    @property
    def error_type(self) -> str:
        """The name of the exception's class, which `error` is stored after, or nothing."""
        return (self.error or "").partition(":")[0]

    @property
    def use(self) -> StepUse:
        """Equal for the attempts of one use of a step."""
        return StepUse(self.run_id, self.step_id)


@dataclass(frozen=True, kw_only=True)
class Refusal:
    """An activity that a worker failed because it lacks it, or cannot pass it its arguments."""

    reason: Literal["unregistered", "arguments"]
    step: str
    step_id: str = ""
    is_local: bool = False
    namespace: str = ""
    run_id: str = ""
    workflow_type: str = ""
    task_queue: str = ""
    error: str = ""
    """What is wrong with the arguments."""


@dataclass(frozen=True, kw_only=True)
class Message(OfWorkflow):
    """A client request or a log line, recorded outside the workflow histories."""

    kind: Literal["start", "signal", "update", "query", "cancel", "terminate", "action", "log"]
    name: str = ""
    tenant: str | None = None
    """The tenant that it was sent for, or whose work logged it."""
    namespace: str = ""
    workflow_id: str = ""
    run_id: str = ""
    time: datetime
    order: int = 0
    error: str | None = None
    probe: bool = False
    """Whether the test sent it as another tenant on purpose, so that it is not a leak."""
    with_start: bool = False
    """Whether it is the update of an update-with-start."""
    lines: tuple[str, ...] = field(default=(), compare=False)
    """For a log line, the user's `file:line` that wrote it, and then those that called it."""
    values: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Effect:
    """Something that really happened outside Temporal, such as a payment or a stored row."""

    tenant: str | int | UUID
    """The tenant's name, or any of its ids."""
    key: str
    """Identifies the effect when a scenario is repeated, so leave out times and random ids."""
    reversible: bool = field(default=False, kw_only=True)
    """Whether the platform must undo it when the case fails or is cancelled."""
    undoes: str | None = field(default=None, kw_only=True)
    """For a compensation, the key of the effect that it reverses."""
    data: Any = field(default=None, kw_only=True)
    """What was written or sent. It is searched for canaries, and compared with a clean run's."""


@dataclass(frozen=True, kw_only=True)
class FaultRecord:
    """An injected fault that fired."""

    kind: str
    step: str | None = None
    tenant: str | None = None
    workflow_id: str = ""
    run_id: str = ""
    attempt: int | None = None
    call: int = 0
    """The number of the outside call that it struck, if any."""
    step_id: str = field(default="", compare=False)
    """That of the attempt which it struck, if any."""
    time: datetime
    last_durable_event: int | None = None
    attempted: str = ""
    """What the step had done when the fault fired."""
    recovery: str = ""
    """What the platform did next."""


@dataclass(frozen=True, kw_only=True)
class CaseRecord(OfWorkflow):
    """One business case that a scenario started for a tenant, and how it ended."""

    tenant: str
    key: str
    namespace: str = ""
    workflow_id: str = ""
    run_id: str = ""
    started: datetime
    start_order: int = 0
    status: str = "running"
    """A run's status, or `refused` if the platform would not start the case."""
    outcome: Any = None
    """The business result as plain data, or the error's description."""
    labels: frozenset[str] = frozenset()
    """From the adapter's predicates: `out-of-budget`, `over-cap`, `over-rate`, `failed` and
    `unknown`. From the harness: `stalled` if it can never finish; `gave-up` if it might have with
    more time; `pool-seen` if its reviewer pool was looked up; `mingled` for a turn whose steps
    cannot be told apart from another turn's.
    """
    pool: str | None = None
    unlabelled: tuple[tuple[str, str], ...] = ()
    """Each label whose predicate raised an exception, with the error."""
    is_turn: bool = False
    """Whether the case is one turn of a long-lived workflow."""
    ended: datetime | None = None
    """For a turn, when the harness saw it finish."""


@dataclass(frozen=True, kw_only=True)
class DecisionRecord(OfWorkflow):
    """A reviewer's decision that a scenario sent to a case."""

    workflow_id: str
    namespace: str = ""
    approve: bool
    tenant: str
    """The tenant that the reviewer acted for."""
    pool: str | None = None
    time: datetime
    order: int = 0
    answer_order: int | None = None
    """The position in the scenario's record at which the platform accepted or rejected it."""
    early: bool = False
    """Whether the review had not opened yet."""
    error: str | None = None
    """Why the platform rejected it, if it did."""
    turn: int = 0
    """If cases are turns, the `start_order` of the turn that it was sent to."""
    by_requester: bool = False
    request: int | None = None
    """The `start_order` of the call that opened the request being decided."""

    def concerns(self, case: CaseRecord) -> bool:
        """Whether it was sent to this case."""
        return self.workflow == case.workflow and self.turn in (0, case.start_order)


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A moment when the scenario was idle, with the platform's spending counters then."""

    time: datetime
    order: int = 0
    spent: Mapping[str, float] = field(default_factory=dict)
    active: tuple[str, ...] = ()
    """The tenants that had a case open."""


@dataclass(frozen=True, kw_only=True)
class Queue:
    """A task queue that a scenario's workers polled, or that its work was sent to."""

    namespace: str
    name: str
    region: str | None = None
    """The result of an async `region_of`, saved because checks cannot await it."""
    activities: tuple[str, ...] = ()
    """Those that any of its workers in this process had."""
    has_other_activities: bool = False
    """Whether an external or dynamic worker may have activities of any name here."""


@dataclass(frozen=True, kw_only=True)
class Trace:
    """The immutable record of a scenario, which checks read."""

    runs: tuple[Run, ...] = ()
    calls: tuple[Call, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    attempt_errors: tuple[AttemptError, ...] = ()
    step_options: tuple[StepOptions, ...] = ()
    schedules: tuple[ScheduleOptions, ...] = ()
    messages: tuple[Message, ...] = ()
    effects: tuple[Effect, ...] = ()
    faults: tuple[FaultRecord, ...] = ()
    cases: tuple[CaseRecord, ...] = ()
    decisions: tuple[DecisionRecord, ...] = ()
    checkpoints: tuple[Checkpoint, ...] = ()
    canaries: Mapping[str, str] = field(default_factory=dict)
    """The marker planted in each tenant's data. Exported histories have none."""
    queues: tuple[Queue, ...] = ()
    steps: tuple[str, ...] = ()
    """The names of the activities and workflows registered on workers or stubbed."""
    has_other_steps: bool = False
    """Whether external or dynamic workers may have steps that `steps` does not list."""
    outside_calls: tuple[OutsideCall, ...] = ()
    inventories: tuple[Inventory, ...] = ()
    """What the stores held, each time that a rule asked."""
    exposures: tuple[Exposure, ...] = ()
    is_outside_observed: bool = False
    destinations: tuple[Destination, ...] = ()
    """The declared destinations after `world` ran, when their ports are known."""
    withheld: Mapping[str, str] = field(
        default_factory=dict, compare=False, repr=False, metadata={"stored": False}
    )
    """The texts in Temporal's headers that are not to be saved or shown, with their stand-ins."""
    lines: tuple[SourceLine, ...] = field(default=(), compare=False, repr=False)
    seed: int | None = None
    ended: datetime | None = None

    @property
    def is_exported(self) -> bool:
        """Whether it was made from exported histories, and so holds nothing but runs."""
        return self.seed is None

    @property
    def stubbed(self) -> tuple[str, ...]:
        """The names of the stubbed steps, whose real code did not run."""
        return tuple(sorted({call.name for call in self.calls if call.stubbed}))

    def for_showing(self) -> Trace:
        """The trace as it may be saved or drawn."""

        def shown(record: Any) -> Any:
            values = (
                replace(v, data=substituted(v.data, self.withheld)) if v.role == "header" else v
                for v in record.values
            )
            return replace(record, values=tuple(values)) if record.values else record

        if not self.withheld:
            return self
        return replace(
            self,
            runs=tuple(replace(run, events=tuple(map(shown, run.events))) for run in self.runs),
            calls=tuple(map(shown, self.calls)),
            messages=tuple(map(shown, self.messages)),
            withheld={},
        )

    def places_of(self, run_id: str, step: str, event_id: int | None = None) -> tuple[Place, ...]:
        """A finding's places, for one step of a run."""
        run = self._runs_by_id.get(run_id)
        return (Place("found", run.workflow_id if run else "", run_id, event_id, step),)

    def runs_of(self, case: CaseRecord) -> Iterator[Run]:
        """The case's own run, the runs that continued it, and all their descendants."""
        waiting = [self._runs_by_id[case.run_id]] if case.run_id in self._runs_by_id else []
        while waiting:
            run = waiting.pop(0)
            yield run
            waiting += self._offspring.get(run.run_id, ())

    def calls_of(self, case: CaseRecord) -> list[Call]:
        """The attempts made by the case's runs, or within its turn, in order."""
        calls = [c for run in self.runs_of(case) for c in self.calls_by_run.get(run.run_id, ())]
        if case.is_turn:
            alike = (c for c in self.cases if (c.tenant, c.key) == (case.tenant, case.key))
            turns = {one.start_order for one in alike}
            calls = [call for call in calls if call.turn in turns]
        return sorted(calls, key=lambda call: call.start_order)

    @cached_property
    def _runs_by_id(self) -> dict[str, Run]:
        return {run.run_id: run for run in self.runs}

    @cached_property
    def _offspring(self) -> dict[str, list[Run]]:
        offspring: dict[str, list[Run]] = {}
        for run in self.runs:
            if origin := run.previous_run_id or run.parent_run_id:
                offspring.setdefault(origin, []).append(run)
        return offspring

    @cached_property
    def calls_by_run(self) -> dict[str, list[Call]]:
        """The calls made for each run id."""
        calls: dict[str, list[Call]] = {}
        for call in self.calls:
            calls.setdefault(call.run_id, []).append(call)
        return calls
