"""Deciding when an injected fault fires, and recording that it did."""

from __future__ import annotations

import random
import threading
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import timedelta

from tenantkit.model.errors import UsageError
from tenantkit.model.fault import Fault
from tenantkit.model.refs import StepUse
from tenantkit.model.trace import Call, FaultRecord
from tenantkit.runtime.state.progress import log
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.definitions import step_name

_SUGGESTED_RUNS = 10


@dataclass(eq=False)
class _Armed:
    fault: Fault
    uses: dict[StepUse, int] = field(default_factory=dict)
    fired_at: set[tuple[object, ...]] = field(default_factory=set)


class Faults:
    """The faults of one scenario."""

    def __init__(self, state: ScenarioState, seed: int) -> None:
        self.are_the_only_crashes = False
        """Whether the test has promised to stop no worker that starts after they have fired."""
        self.never_crashing: Collection[Fault] = ()
        self.may_not_fire = False
        """Whether a fault that never finds its moment is no mistake of the test's."""
        self._state = state
        self._seed = seed
        self._armed: list[_Armed] = []
        self._spent: list[_Armed] = []
        self._suggestions: list[_Armed] = []
        self._arrived: set[tuple[str, str, int]] = set()
        self._lock = threading.Lock()

    def arm(self, fault: Fault) -> None:
        """Let the fault fire from now on."""
        if fault.step is not None and step_name(fault.step) is None:
            raise UsageError(f"{fault.step!r} is not an activity, a workflow or a name")
        armed = _Armed(replace(fault, step=fault.step and step_name(fault.step)))
        (self._suggestions if fault.behaviour.effect == "suggestion" else self._armed).append(armed)

    def disarm(self) -> None:
        """Let none of the faults so far fire again. A suggestion stays, as a server's does."""
        self._spent += self._armed
        self._armed = []

    def unfired(self) -> list[Fault]:
        """The faults that never found their moment."""
        every = (*self._spent, *self._armed, *self._suggestions)
        return [armed.fault for armed in every if not armed.fired_at]

    def may_crash_again(self) -> bool:
        """Whether a fault that might crash workers has yet to fire, or fires more than once."""
        return any(
            not armed.fired_at or None in (armed.fault.nth, armed.fault.attempt)
            for armed in self._armed
            if armed.fault not in self.never_crashing
        )

    def for_attempt(self, call: Call) -> Fault | None:
        """The fault to inject into this attempt, if any."""
        use = call.use
        self._arrived.add((*use, call.attempt))
        matching = self._matching(call.name, call.tenant, on_task=False)
        for armed in matching:
            armed.uses.setdefault(use, len(armed.uses) + 1)
        for armed in matching:
            fault = armed.fault
            # After a crash a local activity starts again from attempt 1.
            spot = (*use, fault.attempt or call.attempt)
            is_nth = fault.nth in (None, armed.uses[use])
            # An attempt that another crash swallowed passes its fault on to the next.
            is_due = spot[2] == call.attempt or (
                spot[2] < call.attempt and spot not in self._arrived
            )
            if is_nth and is_due and spot not in armed.fired_at:
                armed.fired_at.add(spot)
                return fault
        return None

    def interleaving(self, call: Call) -> Fault | None:
        """The fault that has this attempt take turns. Its tenant is the one that goes first."""
        faults = (armed.fault for armed in self._armed if armed.fault.behaviour.effect == "turns")
        is_first = call.kind == "activity" and call.attempt == 1
        return next((f for f in faults if is_first and f.step in (None, call.name)), None)

    def note_fired(self, fault: Fault, call: Call, *, has_fired: bool = True) -> None:
        """Correct the count for a fault whose moment comes within the attempt, or does not."""
        spot = (*call.use, fault.attempt or call.attempt)
        for armed in (one for one in (*self._armed, *self._spent) if one.fault is fault):
            (armed.fired_at.add if has_fired else armed.fired_at.discard)(spot)

    def for_task(self, run: LiveRun) -> Fault | None:
        """The fault to inject into the run's newest workflow task, if any."""
        with self._lock:
            for armed in self._matching(run.workflow_type, run.tenant, on_task=True):
                spot = (run.run_id, len(run.tasks))
                if armed.fault.nth is None:
                    # The retry of a task that it hit is spared, so that the run makes progress.
                    due = (run.run_id, len(run.tasks) - 1) not in armed.fired_at
                else:
                    due = armed.fault.nth == len(run.tasks) and not armed.fired_at
                if due:
                    armed.fired_at.add(spot)
                    return armed.fault
        return None

    def suggest(self, run: LiveRun) -> None:
        """Suggest continue-as-new from the run's newest workflow task on, if a fault says so."""
        with self._lock:
            for armed in self._suggestions:
                fault, task = armed.fault, len(run.tasks)
                if fault.step not in (None, run.workflow_type):
                    continue
                if fault.nth is None:
                    # Not in a run's first task, and not always, or correct code would never end.
                    earlier = sum(spot[0] == run.workflow for spot in armed.fired_at)
                    due = task > 1 and earlier < _SUGGESTED_RUNS
                else:
                    due = fault.nth == task and not armed.fired_at
                if due and fault.tenant in (None, run.tenant):
                    armed.fired_at.add((run.workflow, run.run_id))
                    if run.suggested_from is None:
                        run.suggested_from = run.tasks[-1]
                        self.record(fault.kind, run, attempted=f"from workflow task {task} on")

    def length_of(self, fault: Fault, spot: object) -> timedelta:
        """A delay's length: the same for the same seed and spot, in whatever order they come."""
        shortest = fault.delay or timedelta(0)
        share = random.Random(f"{self._seed}/{fault!r}/{spot}").random()
        return shortest + ((fault.up_to or shortest) - shortest) * share

    def record(
        self,
        kind: str,
        run: LiveRun | None,
        *,
        call: Call | None = None,
        attempted: str = "",
        outside_call: int = 0,
    ) -> None:
        """Put a fault that fired into the trace."""
        log("fault", kind=kind, step=call and call.name)
        self._state.recorder.faults.append(
            FaultRecord(
                kind=kind,
                step=call.name if call else None,
                tenant=call.tenant if call else run.tenant if run else None,
                workflow_id=run.workflow_id if run else "",
                run_id=run.run_id if run else "",
                attempt=call.attempt if call else None,
                call=outside_call,
                step_id=call.step_id if call else "",
                time=self._state.clock.now(),
                attempted=attempted,
            )
        )

    def _matching(self, name: str, tenant: str | None, *, on_task: bool) -> list[_Armed]:
        return [
            armed
            for armed in self._armed
            if armed.fault.behaviour.on_task == on_task
            and armed.fault.behaviour.effect != "turns"
            and armed.fault.step in (None, name)
            and armed.fault.tenant in (None, tenant)
        ]
