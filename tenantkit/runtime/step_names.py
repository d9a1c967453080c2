"""Finding the steps that a test names, and refusing a name that could match nothing."""

from __future__ import annotations

from collections.abc import Sequence

from tenantkit.adapter import StepRef, as_step
from tenantkit.checks.steps import is_step
from tenantkit.model.answers import ask
from tenantkit.model.errors import UsageError, did_you_mean
from tenantkit.model.trace import Call
from tenantkit.runtime.scenario import Scenario
from tenantkit.sdk.definitions import nexus_operation, step_name

__tracebackhide__ = True


def known_name(scenario: Scenario, step: StepRef, *, must_exist: bool = False) -> str:
    """The step's name. One that no worker has is refused, if it must exist or looks misspelt."""
    name, known = step_name(step), scenario.step_names()
    if name is None:
        raise UsageError(f"{step!r} is not an activity, a workflow, a Nexus operation or a name")
    if isinstance(step, str) and name not in known:
        suggestion = did_you_mean(name, known, cutoff=0.8)
        if suggestion or must_exist:
            raise UsageError(
                f"no worker has a step called {name!r}.{suggestion} "
                "If it runs elsewhere, stub it with external=True."
            )
    return name


def known_message(scenario: Scenario, message: StepRef) -> str:
    """The name of a signal or an update. One that looks misspelt is refused."""
    if not isinstance(message, str):
        raise UsageError(f"name the signal or update in a string, not as {message!r}")
    workflows = (one for w in scenario.pool.workers.values() for one in w.workflows.values())
    handlers = (handler for one in workflows if one.name for handler in one.handlers)
    known = {name for kind, name in handlers if kind in ("signal", "update")}
    if message not in known and (suggestion := did_you_mean(message, known, cutoff=0.8)):
        raise UsageError(f"no workflow has a signal or update called {message!r}.{suggestion}")
    return message


def calls_at(scenario: Scenario, step: StepRef | None) -> list[Call]:
    """The attempts so far at a step. A mistake is raised, or "it never ran" would always hold."""
    calls, stubs = [attempt.call for attempt in scenario.state.attempts.all], scenario.context.stubs
    if step is None:
        return calls
    wanted = as_step(step)
    if nexus_operation(step) and not stubs.ever(str(wanted)):
        raise UsageError("only a stubbed Nexus operation has calls; see the trace's events")
    matching = [call for call in calls if is_step(call, wanted)]
    if not matching and isinstance(step, str) and not stubs.ever(step):
        known_name(scenario, step, must_exist=not scenario.has_other_steps)
    if not matching and callable(wanted):
        _refuse_always_raising([ask(wanted, call) for call in calls])
    return matching


def _refuse_always_raising(answers: Sequence[object]) -> None:
    if answers and all(isinstance(answer, str) for answer in answers):
        raise UsageError(
            f"the predicate raised on every call, as in {answers[0]}. "
            "Correct it, or have it test `call.name` first."
        )
