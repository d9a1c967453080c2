"""Replaying a scenario's runs as it ends, under the conditions in which they ran."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

from tenantkit.checks.evidence import Evidence, require
from tenantkit.histories.history import History
from tenantkit.model.history import Run
from tenantkit.model.source import is_test_module
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.replay.scenario import replay_scenario
from tenantkit.runtime.control.replay_options import replay_options
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.conditions import Conditions
from tenantkit.runtime.state.familiar import FamiliarRuns
from tenantkit.runtime.workers.worker import WorkerState
from tenantkit.sdk.definitions import step_name

__tracebackhide__ = True

REPLAYED = Evidence(
    "histories",
    "replay/nothing-to-replay",
    "no worker in this process completed a workflow task",
    "no workflow ran, or all ran on external_queues: use `tenantkit replay`",
)
_FAMILIAR = "a run was not replayed if earlier replays had all of its steps and values"
_MOCKS = re.compile(r"(unittest\.)?mock(\.mock)?|freezegun\.api")


async def replay(scenario: Scenario, trace: Trace, familiar: FamiliarRuns | None = None) -> Verdict:
    """Replay each run on the worker whose code it should meet, unless the run is familiar."""
    conditions = scenario.state.conditions
    conditions.stop()
    workers = [w for w in scenario.pool.workers.values() if w.sdk and w.workflows]
    groups: dict[tuple[WorkerState, int], list[History]] = {}
    elsewhere, runs = 0, {run.run_id: run for run in trace.runs}
    # The SDK's replayer has every local activity, so it would take another path than these did.
    refusals = scenario.state.recorder.refusals
    lacking = {one.run_id for one in refusals if one.is_local and one.reason == "unregistered"}
    for run in scenario.state.runs.by_id.values():
        if run.run_id not in runs or run.stubbed or run.run_id in lacking:
            continue
        queue = run.events[0].workflow_execution_started_event_attributes.task_queue.name
        # The newest worker has the code that a deploy would have left running.
        for worker in reversed(workers):
            if worker.place == (run.namespace, queue) and run.replay_on in (None, worker.identity):
                groups.setdefault((worker, conditions.since(run.run_id)), []).append(run.history())
                break
        else:
            elsewhere += 1
    parts = []
    for (worker, since), histories in groups.items():
        options = replay_options(worker)
        with conditions.restored(since):
            parts.append(
                await replay_proven(histories, options, conditions)
                if familiar is None
                else await _replay_unfamiliar(histories, options, conditions, familiar, runs)
            )
    note = f"runs left out for having no worker in this process: {elsewhere}"
    rest = Verdict("replay", examined={"histories": 0}, notes=(note,) if elsewhere else ())
    return require(Verdict.merged("replay", [*parts, rest]), REPLAYED)


async def _replay_unfamiliar(
    histories: Sequence[History],
    options: Mapping[str, Any],
    conditions: Conditions,
    familiar: FamiliarRuns,
    runs: Mapping[str, Run],
) -> Verdict:
    """One at a time, so that a test's later runs gain from its earlier ones."""
    parts = []
    for history in histories:
        run = runs[history.run_id]
        code = _code_of(run, options)
        if familiar.has(code, run):
            parts.append(Verdict("replay", notes=(_FAMILIAR,)))
            continue
        parts.append(verdict := await replay_proven([history], options, conditions))
        if verdict.examined["histories"] and not verdict.findings:
            familiar.add(code, run)
    return Verdict.merged("replay", parts)


def _code_of(run: Run, options: Mapping[str, Any]) -> Hashable:
    classes = [c for c in options["workflows"] if step_name(c) in (run.workflow_type, None)]
    return (*classes, *map(type, [options["workflow_runner"], *options["interceptors"]]))


async def replay_proven(
    histories: Sequence[History], options: Mapping[str, Any], conditions: Conditions
) -> Verdict:
    """A difference accuses the code only if the test itself cannot have caused it."""
    verdict = await replay_scenario(histories, options)
    findings = []
    for history in histories:
        own = [f for f in verdict.findings if any(p.run_id == history.run_id for p in f.places)]
        cause = own and (conditions.lost_for(history.run_id) or await _mock_in(history, options))
        findings += [_unproven(own[0], cause)] if cause else own
    return Verdict("replay", tuple(findings), verdict.examined, verdict.notes)


def _unproven(finding: Finding, cause: str) -> Finding:
    return Finding(
        "replay/patched",
        f"{finding.places[0].what} replays differently, which proves nothing: the test replaced "
        f"{cause} in a way that a replay cannot repeat",
        severity="warning",
        places=finding.places,
        location=finding.location,
    )


async def _mock_in(history: History, options: Mapping[str, Any]) -> str | None:
    """The test's own code that the workflow calls. It may answer differently each time."""
    called: list[str] = []
    own = {flow.__module__ for flow in options["workflows"]}

    def see(frame: FrameType, event: str, _: object) -> None:
        module, name = str(frame.f_globals.get("__name__")), frame.f_code.co_qualname
        # A workflow may stand in a test's file, and its helpers with it.
        is_helper = module in own and not re.match(r"(?i)test|<lambda>", name)
        if _MOCKS.fullmatch(module) and not name.endswith("check__"):
            called.append("a function with a mock")
        elif is_test_module(module) and not is_helper:
            called.append(f"a function with {name}")

    @contextlib.contextmanager
    def profiling() -> Iterator[None]:
        previous = sys.getprofile()
        sys.setprofile(None if called else see)
        try:
            yield
        finally:
            sys.setprofile(previous)

    await replay_scenario([history], options, around_code=profiling)
    return called[0] if called else None
