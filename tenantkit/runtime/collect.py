"""Turning what a scenario left behind into its trace."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any

from temporalio.exceptions import ApplicationError

from tenantkit.adapter import provides
from tenantkit.checks.registry import TOPICS, endings
from tenantkit.histories.plain import plain, text_or_unread
from tenantkit.histories.runs import decode_run
from tenantkit.model.answers import SHAPE_ERRORS, answers_of
from tenantkit.model.errors import UsageError
from tenantkit.model.history import Run
from tenantkit.model.policy import Policy
from tenantkit.model.store import as_loaded
from tenantkit.model.trace import Call, CaseRecord, Effect, FaultRecord, Queue, Trace
from tenantkit.runtime.cases import Cases, StartedCase
from tenantkit.runtime.observers.withholding import with_observations
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.user_lines import source_lines


async def collect_trace(scenario: Scenario, cases: Cases, *, ask: bool) -> Trace:
    """Build the trace. Without `ask` the adapter is left alone, as the scenario has failed."""
    state = scenario.state
    # What answers a stubbed Nexus operation is the harness's own, so its records go to the caller.
    callers = state.runs.stand_ins
    runs = {
        live.run_id: dataclasses.replace(
            await decode_run(live.history(), scenario.state.decoder(live.namespace)),
            tenant=live.tenant,
            stubbed=live.stubbed,
            source="",
        )
        for live in list(state.runs.by_id.values())
        if live.events and live.workflow not in callers
    }
    calls = [dataclasses.replace(a.call, values=tuple(a.values)) for a in state.attempts.all]
    predicates = _predicates(state.policy)
    calls = [
        dataclasses.replace(call, answers=_answers(call, predicates, state.policy))
        for call in calls
    ]
    has_turns = any(started.turn for started in cases)
    for position, call in enumerate(calls):
        if has_turns and (turn := cases.turn_of(call.run_id, call.step_id)):
            call = calls[position] = dataclasses.replace(call, turn=turn.order)
        if caller := callers.get(call.workflow):
            ids: dict[str, Any] = {"workflow_id": caller.workflow_id, "run_id": caller.run_id}
            calls[position] = dataclasses.replace(call, step_id=call.workflow_id, **ids)
    messages = [m for m in state.recorder.messages if m.workflow not in callers]
    used = {(e.namespace or r.namespace, e.task_queue) for r in runs.values() for e in r.events}
    effects = state.recorder.effects
    if effects is None:
        effects = await read_effects(scenario) if ask else ()
    queues = await scenario.queues((place for place in used if place[1]), ask=ask)
    trace = Trace(
        runs=tuple(runs.values()),
        calls=tuple(calls),
        refusals=tuple(state.recorder.refusals),
        attempt_errors=tuple(state.recorder.attempt_errors),
        step_options=tuple(state.recorder.step_options),
        schedules=tuple(state.recorder.schedules.values()),
        messages=tuple(messages),
        effects=effects,
        faults=tuple(_explained(f, runs.get(f.run_id), calls) for f in state.recorder.faults),
        cases=tuple([await _case_record(scenario, started, ask) for started in cases]),
        decisions=tuple(state.recorder.decisions),
        checkpoints=tuple(state.recorder.checkpoints),
        canaries=scenario.canaries,
        queues=tuple(_with_activities(scenario, queue) for queue in queues),
        steps=tuple(sorted(scenario.step_names() | {r.name for r in scenario.context.stubs.rules})),
        has_other_steps=scenario.has_other_steps,
        lines=tuple(source_lines(state, scenario.adapter)),
        seed=scenario.settings.seed,
        ended=state.clock.now(),
        is_outside_observed=scenario.settings.observe,
        destinations=tuple(scenario.network.destinations),
    )
    return with_observations(trace, state)


def _with_activities(scenario: Scenario, queue: Queue) -> Queue:
    place = queue.namespace, queue.name
    workers = [worker for worker in scenario.own_workers() if worker.place == place]
    names = {name for worker in workers for name in worker.steps}
    return dataclasses.replace(
        queue,
        activities=tuple(sorted(filter(None, names))),
        has_other_activities=None in names or scenario.pool.queues().is_external(queue.name),
    )


def _predicates(policy: Policy) -> list[Callable[[Call], Any]]:
    declared = (one for topic in TOPICS.values() for one in topic.declarations(policy))
    return [one.predicate for one in declared if one.predicate]


def _answers(call: Call, predicates: Sequence[Any], policy: Policy) -> tuple[tuple[str, Any], ...]:
    asked = [*predicates, policy.costs.get(call.name) if call.status == "completed" else None]
    if not (functions := list(filter(callable, asked))):
        return ()
    return tuple(answers_of(functions, call, as_loaded(call)).items())


async def read_effects(scenario: Scenario) -> tuple[Effect, ...]:
    """What the adapter lists now, as plain data."""
    if not provides(scenario.adapter, "effects"):
        return ()
    effects = await scenario.hooks.listed(scenario.adapter.effects)
    for effect in effects:
        if not isinstance(effect, Effect):
            raise UsageError(f"effects() must list tenantkit.Effect objects, not {effect!r}")
    return tuple(
        dataclasses.replace(
            effect,
            tenant=plain(effect.tenant, str),
            key=_without_suffix(scenario, str(effect.key)),
            undoes=_without_suffix(scenario, effect.undoes),
            data=_without_suffix(scenario, plain(effect.data, text_or_unread)),
        )
        for effect in effects
    )


async def _case_record(scenario: Scenario, started: StartedCase, ask: bool) -> CaseRecord:
    adapter, run, status = scenario.adapter, started.run, started.status
    has_ended = ask and status != "running"
    ending = await started.ending() if has_ended else started.refusal
    tests = {label: one.test_in(adapter) for label, one in endings().items()}
    answers = {label: _label(test, ending) for label, test in tests.items() if has_ended and test}
    labels = {label for label, answer in answers.items() if answer is True}
    labels |= started.labels - ({"stalled", "gave-up"} if status != "running" else set())
    outcome = None
    if isinstance(ending, BaseException):
        outcome = _describe(ending)
    elif has_ended:
        outcome = plain(await scenario.hooks.call(adapter.outcome, ending))
    return CaseRecord(
        tenant=started.case.tenant.name,
        key=_without_suffix(scenario, started.case.key),
        namespace=run.namespace if run else "",
        workflow_id=run.workflow_id if run else "",
        run_id=run.run_id if run else "",
        started=started.time,
        start_order=started.order,
        status=status,
        outcome=_without_suffix(scenario, outcome),
        labels=frozenset(labels),
        unlabelled=tuple((label, a) for label, a in answers.items() if isinstance(a, str)),
        pool=started.pool,
        is_turn=started.turn is not None,
        ended=started.turn.ended if started.turn else None,
    )


def _label(test: Callable[[Any], bool], ending: Any) -> bool | str:
    """Apply an adapter's test, which need not cope with both results and errors.

    Text is what it raised, if it could not answer for an error either.
    """
    try:
        answer: bool | str = bool(test(ending))
    except SHAPE_ERRORS as error:
        answer = False if _takes_errors(test) else f"{type(error).__name__}: {error}"
    cause = ending.__cause__ if isinstance(ending, BaseException) else None
    return answer if answer is True or cause is None else _label(test, cause)


def _takes_errors(test: Callable[[Any], bool]) -> bool:
    error = ApplicationError("", type="")
    error.__cause__ = ApplicationError("", type="")
    try:
        test(error)
    except Exception as raised:
        return not isinstance(raised, AttributeError | TypeError)
    return True


def _describe(error: BaseException) -> str:
    text = str(error) or type(error).__name__
    return f"{text}: {_describe(error.__cause__)}" if error.__cause__ else text


def _without_suffix(scenario: Scenario, data: Any) -> Any:
    """Remove the suffix that keys get on a cluster, so that scenarios can be compared."""
    suffix = scenario.server.suffix
    return json.loads(json.dumps(data).replace(suffix, "")) if suffix else data


def _explained(fault: FaultRecord, run: Run | None, calls: Sequence[Call]) -> FaultRecord:
    if run is None:
        return dataclasses.replace(fault, recovery="new workers took over")
    # The server writes an activity's start only once it has ended.
    durable = [e.id for e in run.events if e.time <= fault.time and e.kind != "ActivityTaskStarted"]
    again = [
        f"attempt {call.attempt} {call.status}"
        for call in calls
        if (call.run_id, call.name) == (fault.run_id, fault.step) and call.started > fault.time
    ]
    recovery = ", ".join([*again[:5], f"the run is {run.status}"])
    return dataclasses.replace(fault, last_durable_event=max(durable, default=1), recovery=recovery)
