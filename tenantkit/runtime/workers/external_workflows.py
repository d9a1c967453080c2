"""Stubs of the workflows that a run signals or cancels, and of children that cannot start.

Both are a real workflow under the id in question, started just before the server hears of the
command. So the server's answer, and the history, are those that production would have.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from temporalio import workflow
from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.worker import Worker

from tenantkit.model.refs import WorkflowRef
from tenantkit.model.trace import Call
from tenantkit.runtime.servers.base import Server, TaskCheck
from tenantkit.runtime.state.attempts import Attempt
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.workers.pool import WorkerPool
from tenantkit.runtime.workers.stubs import Stubs, StubState, decoded_arguments
from tenantkit.sdk.compat import RawArguments
from tenantkit.sdk.private import COMMANDS_TO_OTHER_WORKFLOWS, Completion, variants

_QUEUE = "tenantkit-outside-workflows"

_Use = tuple[StubState, str, str, tuple[Any, ...]]
"""A stub, the command that met it, the workflow id that it concerns, and its arguments."""


@workflow.defn(name="tenantkit-outside", sandboxed=False)
class OutsideWorkflow:
    """Stays open, so that it can take any number of signals and cancellations."""

    @workflow.run
    async def run(self) -> None:
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await workflow.wait_condition(lambda: False)

    @workflow.signal(dynamic=True)
    def ignore(self, name: str, args: RawArguments) -> None:
        """The sender's history shows it."""


class OutsideWorkflows:
    """Those of one scenario."""

    def __init__(
        self, state: ScenarioState, server: Server, pool: WorkerPool, stubs: Stubs
    ) -> None:
        self._state = state
        self._server = server
        self._pool = pool
        self._stubs = stubs
        self._workers: dict[str, asyncio.Task[None]] = {}
        self._recorded: set[tuple[str, str]] = set()

    def check_task(self, run: LiveRun, completion: Completion) -> TaskCheck | None:
        """What must exist before this task's commands do. Called on the workflow's thread."""
        uses = list(self._uses(run, completion)) if self._stubs.rules else []
        return self._stand_in(run, uses) if uses else None

    def _uses(self, run: LiveRun, completion: Completion) -> Iterator[_Use]:
        converter = self._state.converter(run.namespace, run.workflow_id).payload_converter
        rules = [rule for rule in reversed(self._stubs.rules) if not rule.removed]
        for kind, command in variants(completion.successful.commands):
            if kind in COMMANDS_TO_OTHER_WORKFLOWS and (
                target := command.workflow_execution.workflow_id
            ):
                rule = next(
                    (r for r in rules if r.is_outside and fnmatchcase(target, r.name)), None
                )
                if rule and kind.startswith("signal"):
                    args = (command.signal_name, *decoded_arguments(command.args, None, converter))
                    yield rule, f"{kind} {command.seq}", target, args
                elif rule:
                    yield rule, f"{kind} {command.seq}", target, ()
            elif kind == "start_child_workflow_execution":
                name = command.workflow_type
                if any(rule.fails_to_start for rule in self._stubs.named(name)):
                    signature = self._pool.signature(name, workflow=True)
                    args = tuple(decoded_arguments(command.input, signature, converter))
                    matching = self._stubs.matching(name, run.tenant, args)
                    for rule in [rule for rule in matching if rule.fails_to_start][:1]:
                        yield rule, f"{kind} {command.seq}", command.workflow_id, args

    async def _stand_in(self, run: LiveRun, uses: list[_Use]) -> bool:
        namespace = run.namespace
        if namespace not in self._workers:
            self._workers[namespace] = self._pool.in_background(
                self._pool.add_helper(namespace, _worker)
            )
        await asyncio.wait([self._workers[namespace]])
        for rule, command, workflow_id, args in uses:
            if (target := WorkflowRef(namespace, workflow_id)) not in self._state.runs.newest:
                self._state.runs.stand_ins[target] = run
                with contextlib.suppress(WorkflowAlreadyStartedError):
                    await self._server.clients[namespace].start_workflow(
                        OutsideWorkflow.run, id=workflow_id, task_queue=_QUEUE
                    )
            # A workflow task may be tried again.
            if (run.run_id, command) not in self._recorded:
                self._recorded.add((run.run_id, command))
                self._record(run, rule, command, args)
        return True

    def _record(self, run: LiveRun, rule: StubState, command: str, args: tuple[Any, ...]) -> None:
        state = self._state
        rule.calls += 1
        call = Call(
            name=rule.name,
            kind="child",
            tenant=run.tenant,
            namespace=run.namespace,
            workflow_id=run.workflow_id,
            run_id=run.run_id,
            step_id=command,
            started=state.clock.now(),
            start_order=state.progress.tick(),
            stubbed=True,
            args=args,
        )
        state.attempts.begin(attempt := Attempt(call=call))
        state.attempts.end(attempt, "failed" if rule.fails_to_start else "completed")


def _worker(client: Client) -> Worker:
    return Worker(client, task_queue=_QUEUE, workflows=[OutsideWorkflow])
