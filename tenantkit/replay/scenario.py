"""The replay check that the harness runs as a scenario ends."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from tenantkit.histories.history import History
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.replay.gate import ReplayGate
from tenantkit.replay.rules import DROPPED_SIGNAL, AcceptedDrift, ReplayRules
from tenantkit.replay.sandboxes import ReusingRunner

# The payloads are the test's own, so they may be shown.
_RULES = ReplayRules(
    fail_on_drift="none",
    show_values=True,
    worker_version="*",
    accept=[AcceptedDrift(step="*", kind=DROPPED_SIGNAL, reason="the scenario warns of it")],
)


async def replay_scenario(
    histories: Sequence[History],
    worker: Mapping[str, Any],
    *,
    around_code: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Verdict:
    """Replay runs against the code that has just produced them.

    `worker` holds keyword arguments for the SDK's `Replayer`. Nondeterminism is a violation, and
    drift is a warning.
    """
    findings: list[Finding] = []
    examined = {"histories": 0, "events": 0}
    unstarted = 0
    # Skip the check of activity arguments: the scenario has just run those activities.
    options = {**worker, "activities": ()}
    runner, reusing = worker.get("workflow_runner") or SandboxedWorkflowRunner(), None
    if type(runner) is SandboxedWorkflowRunner:
        reusing = ReusingRunner(runner.restrictions, runner.runner_class)
        options["workflow_runner"] = reusing
    async with ReplayGate(options, _RULES) as gate:
        gate.around_code = around_code
        for history in sorted(histories, key=lambda history: history.namespace):
            result = await gate.replay(history)
            while reusing and not reusing.settle(is_clean=not result.findings):
                result = await gate.replay(history)
            if any(finding.code == "replay/nothing-to-replay" for finding in result.findings):
                unstarted += 1
                continue
            findings += map(_for_unchanged_code, result.findings)
            examined["histories"] += 1
            examined["events"] += result.verified or 0
    notes = (f"runs not replayed because they have no completed workflow task: {unstarted}",)
    return Verdict("replay", tuple(findings), examined, notes if unstarted else ())


def _for_unchanged_code(finding: Finding) -> Finding:
    """Advice on deploying a change is no help when the same code ran a moment ago."""
    if finding.severity == "inconclusive" or finding.code == "replay/workflow-stuck":
        return finding
    return replace(
        finding,
        likely="the code depends on something outside its history, such as a global, a set's order "
        "or the clock; use workflow.now(), workflow.random() and workflow.uuid4(), or an activity",
    )
