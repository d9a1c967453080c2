"""The parts of what is known of one scenario, held together."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final

from temporalio.converter import DataConverter, SerializationContext, WorkflowSerializationContext

from tenantkit.checks.isolation.canaries import Canaries
from tenantkit.config.settings import ServerLimits
from tenantkit.histories.payloads import Decoder
from tenantkit.model.options import AttemptError, ScheduleOptions, StepOptions
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Checkpoint, DecisionRecord, Effect, FaultRecord, Message, Refusal
from tenantkit.model.verdict import Finding
from tenantkit.model.withholding import texts_in
from tenantkit.runtime.state.alarm import Alarm
from tenantkit.runtime.state.attempts import Attempts
from tenantkit.runtime.state.background import Completers
from tenantkit.runtime.state.clock import Clock
from tenantkit.runtime.state.conditions import Conditions
from tenantkit.runtime.state.limits import Limits
from tenantkit.runtime.state.outgoing import Listing, Origin, OutgoingCalls
from tenantkit.runtime.state.progress import Progress
from tenantkit.runtime.state.quotes import Quotes
from tenantkit.runtime.state.requests import Request
from tenantkit.runtime.state.runs import Runs
from tenantkit.runtime.state.stopwatch import Stopwatch
from tenantkit.sdk.source_lines import Line


@dataclass
class Recorder:
    """Workflow and activity threads write here too, so every change is one insertion."""

    messages: list[Message] = field(default_factory=list)
    logs: list[tuple[Message, Origin | None]] = field(default_factory=list)
    """Each line, with its activity unless workflow code wrote it."""
    outgoing: OutgoingCalls = field(default_factory=OutgoingCalls)
    listings: list[Listing] = field(default_factory=list)
    folder: str = ""
    """The one that `world` is given."""
    varying: list[str] = field(default_factory=list)
    """Texts that differ from one scenario to the next, such as the name of its folder."""
    refusals: dict[Refusal, None] = field(default_factory=dict)
    attempt_errors: list[AttemptError] = field(default_factory=list)
    step_options: dict[StepOptions, None] = field(default_factory=dict)
    schedules: dict[tuple[str, str], ScheduleOptions] = field(default_factory=dict)
    """By namespace and id."""
    unimplemented: set[str] = field(default_factory=set)
    """The calls that clients made, and that the server does not have."""
    faults: list[FaultRecord] = field(default_factory=list)
    decisions: list[DecisionRecord] = field(default_factory=list)
    entry_points: dict[str, list[Line | None]] = field(default_factory=dict)
    """By name, the platform's function if that is known, and then the adapter's."""
    checkpoints: list[Checkpoint] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    """What would trouble production, and does not stop the scenario."""
    effects: tuple[Effect, ...] | None = None
    """The effects, if they were read before the scenario's end."""


class ScenarioState:
    """Observers write to it, and the rest of the harness reads it. It needs no server."""

    def __init__(
        self,
        policy: Policy,
        limits: Limits,
        rerun: str = "",
        server_limits: ServerLimits | None = None,
        *,
        show_values: bool = False,
    ) -> None:
        self.show_values: Final = show_values
        self.policy: Final = policy
        self.limits: Final = limits
        self.server_limits: Final = server_limits or ServerLimits()
        self.clock: Final = Clock()
        self.stopwatch: Final = Stopwatch()
        self.progress: Final = Progress()
        self.alarm: Final = Alarm(rerun, self.quotes)
        self.runs: Final = Runs(policy)
        self.attempts: Final = Attempts(self.clock, self.progress)
        self.conditions: Final = Conditions()
        self.completers: Final = Completers()
        self.requests: Final[set[Request]] = set()
        self.dead_workers: Final[set[str]] = set()
        """The identities of the workers that will never report anything again."""
        self.recorder: Final = Recorder()
        self.converters: Final[dict[str, DataConverter]] = {}
        """By namespace, what the platform's workers convert payloads with."""

    @property
    def canaries(self) -> Canaries:
        """What outside calls are searched for."""
        return self.recorder.outgoing.backlog.canaries

    def quotes(self) -> Callable[[Any], Any]:
        """A function that takes out of an error's text what has been sent or logged so far."""

        def public() -> str:
            calls = [(a.call.name, a.call.task_queue) for a in self.attempts.all]
            every = self.runs.by_id.values()
            runs = [(r.namespace, r.workflow_type, r.workflow_id, r.run_id) for r in every]
            given = [v.data for a in self.attempts.all for v in a.values if v.role == "input"]
            ids = [*self.runs.starters, *self.canaries.of.items()]
            return json.dumps([calls, runs, given, ids], default=str)

        def logged() -> Iterator[str]:
            for line, _ in list(self.recorder.logs):
                for value in line.values:
                    # The SDK logs each error, which is not thereby a quotation of itself.
                    yield from texts_in({**value.data, "error": None})

        if self.show_values:
            return lambda data: data
        return Quotes(self.recorder.outgoing, logged(), public, self.canaries.lost)

    def converter(self, namespace: str, workflow_id: str) -> DataConverter:
        """The converter as one workflow has it, since keys may depend on the workflow."""
        context = WorkflowSerializationContext(namespace=namespace, workflow_id=workflow_id)
        return self.converters[namespace].with_context(context)

    def decoder(self, namespace: str, context: SerializationContext | None = None) -> Decoder:
        """Decodes as the platform's clients of that namespace do."""
        return Decoder(self.converters[namespace], context)
