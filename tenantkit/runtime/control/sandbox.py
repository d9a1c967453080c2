"""Wrapping the user's workflow runner, whatever it is, so that the harness sees its workflows."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from temporalio.worker import WorkflowInstance, WorkflowInstanceDetails, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from tenantkit.runtime.control.workflow import Create, WatchedInstance
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.runtime.workers.pool import WorkerState

# A workflow defined in a test file brings the file's imports into the sandbox with it.
_TEST_TOOLS = ("tenantkit", "pytest", "_pytest", "pytest_asyncio", "hypothesis", "coverage")
_validated: set[tuple[type, frozenset[str]]] = set()


def with_test_tools(runner: WorkflowRunner) -> WorkflowRunner:
    """The user's runner, with test tools passed through its sandbox and nothing else changed."""
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    restrictions = runner.restrictions.with_passthrough_modules(*_TEST_TOOLS)
    return dataclasses.replace(runner, restrictions=restrictions)


def watched(runner: WorkflowRunner, context: ScenarioContext, life: WorkerState) -> WorkflowRunner:
    """A runner whose workflows the harness sees."""

    def watch(details: WorkflowInstanceDetails, create: Create) -> WorkflowInstance:
        return cast(WorkflowInstance, WatchedInstance(details, create, context, life))

    if type(runner) is SandboxedWorkflowRunner:
        return _WatchedSandbox(runner.restrictions, runner.runner_class, watch=watch)
    return _WatchedRunner(runner, watch)


def unwatched(runner: WorkflowRunner) -> WorkflowRunner:
    """The runner without the harness, but with what later plugins changed."""
    if isinstance(runner, _WatchedSandbox):
        return SandboxedWorkflowRunner(runner.restrictions, runner.runner_class)
    return runner.inner if isinstance(runner, _WatchedRunner) else runner


@dataclass(frozen=True)
class _WatchedSandbox(SandboxedWorkflowRunner):
    """Still a sandbox, since worker plugins that run later look for one to adjust."""

    watch: Any = None

    def prepare_workflow(self, defn: Any) -> None:
        # Validating re-imports the workflow's module, and the answer is the same each time.
        key = (defn.cls, frozenset(self.restrictions.passthrough_modules))
        if key not in _validated:
            super().prepare_workflow(defn)
            _validated.add(key)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        return cast(WorkflowInstance, self.watch(det, super().create_instance))


class _WatchedRunner(WorkflowRunner):
    def __init__(
        self,
        inner: WorkflowRunner,
        watch: Callable[[WorkflowInstanceDetails, Create], WorkflowInstance],
    ) -> None:
        self.inner = inner
        self._watch = watch

    def prepare_workflow(self, defn: Any) -> None:
        self.inner.prepare_workflow(defn)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        return self._watch(det, self.inner.create_instance)

    def set_worker_level_failure_exception_types(
        self, types: Sequence[type[BaseException]]
    ) -> None:
        self.inner.set_worker_level_failure_exception_types(types)
