"""Deciding which step, start or message a fault that changes the order of events is meant for."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field

from tenantkit.model.fault import Fault, Moved
from tenantkit.model.trace import FaultRecord
from tenantkit.runtime.state.progress import log
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState


@dataclass(eq=False)
class Armed:
    """A fault that has been injected."""

    fault: Fault
    number: int
    """Its place in the order of injection."""
    uses: dict[Hashable, int] = field(default_factory=dict)
    has_fired: bool = False
    is_spent: bool = False


class OrderFaults:
    """Unlike other faults, one is chosen some time before it is known whether it fires."""

    def __init__(self, state: ScenarioState) -> None:
        self._state = state
        self._armed: list[Armed] = []
        self._lock = threading.Lock()

    @property
    def is_used(self) -> bool:
        """Whether any has been injected."""
        return bool(self._armed)

    def arm(self, fault: Fault) -> None:
        """Let the fault fire from now on."""
        self._armed.append(Armed(fault, len(self._armed)))

    def disarm(self) -> None:
        """Let none of the faults so far be chosen again."""
        for armed in self._armed:
            armed.is_spent = True

    def unfired(self) -> list[Fault]:
        """The faults that never found their moment."""
        return [armed.fault for armed in self._armed if not armed.has_fired]

    def for_use(self, moves: Moved, name: str, tenant: str | None, use: Hashable) -> Armed | None:
        """Count a use of a step, a workflow or a message, and give the fault for it, if any."""
        with self._lock:
            named = [
                armed
                for armed in self._live(tenant)
                if armed.fault.behaviour.moves == moves and armed.fault.step in (None, name)
            ]
            numbers = [armed.uses.setdefault(use, len(armed.uses) + 1) for armed in named]
        due = (a for a, nth in zip(named, numbers, strict=True) if a.fault.nth in (None, nth))
        return next(due, None)

    def will_await_message(self, tenant: str | None) -> bool:
        """Whether a step of the tenant's is yet to be held for a message."""
        live = (armed for armed in self._live(tenant) if not armed.has_fired)
        return any(armed.fault.behaviour.ends == "after-message" for armed in live)

    def fire(self, armed: Armed, run: LiveRun, *, step: str, attempted: str) -> None:
        """Put the fault into the trace."""
        armed.has_fired = True
        log("fault", kind=armed.fault.kind, step=step)
        self._state.recorder.faults.append(
            FaultRecord(
                kind=armed.fault.kind,
                step=step,
                tenant=run.tenant,
                workflow_id=run.workflow_id,
                run_id=run.run_id,
                time=self._state.clock.now(),
                attempted=attempted,
            )
        )

    def _live(self, tenant: str | None) -> list[Armed]:
        return [a for a in self._armed if not a.is_spent and a.fault.tenant in (None, tenant)]
