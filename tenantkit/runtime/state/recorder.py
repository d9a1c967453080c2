"""The records of a scenario that no run or attempt holds."""

from __future__ import annotations

from dataclasses import dataclass, field

from tenantkit.model.trace import Checkpoint, DecisionRecord, Effect, FaultRecord, Message
from tenantkit.model.verdict import Finding
from tenantkit.runtime.state.outgoing import Origin, OutgoingCalls


@dataclass
class Recorder:
    """Workflow and activity threads write here too, so every change is one append."""

    messages: list[Message] = field(default_factory=list)
    logs: list[tuple[Message, Origin | None]] = field(default_factory=list)
    """Each line, with its activity unless workflow code wrote it."""
    outgoing: OutgoingCalls = field(default_factory=OutgoingCalls)
    faults: list[FaultRecord] = field(default_factory=list)
    decisions: list[DecisionRecord] = field(default_factory=list)
    checkpoints: list[Checkpoint] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    """What would trouble production, and does not stop the scenario."""
    effects: tuple[Effect, ...] | None = None
    """The effects, if they were read before the scenario's end."""
