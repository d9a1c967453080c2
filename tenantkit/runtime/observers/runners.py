"""Wrapping the user's workflow runner, whatever it is, so that its workflows can be seen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from temporalio.worker import WorkflowInstance, WorkflowInstanceDetails, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

Create = Callable[[WorkflowInstanceDetails], WorkflowInstance]
Wrap = Callable[[WorkflowInstanceDetails, Create], WorkflowInstance]

_validated: dict[type, list[SandboxRestrictions]] = {}


def wrapped(runner: WorkflowRunner, wrap: Wrap) -> WorkflowRunner:
    """A runner that makes each instance through `wrap`."""
    if isinstance(runner, _WrappedSandbox):
        inner = runner.wrap
        return replace(runner, wrap=lambda det, create: wrap(det, lambda d: inner(d, create)))
    if type(runner) is SandboxedWorkflowRunner:
        return _WrappedSandbox(runner.restrictions, runner.runner_class, wrap=wrap)
    return _WrappedRunner(runner, wrap)


def unwrapped(runner: WorkflowRunner) -> WorkflowRunner:
    """The user's runner, with what later plugins changed."""
    if isinstance(runner, _WrappedSandbox):
        return SandboxedWorkflowRunner(runner.restrictions, runner.runner_class)
    return unwrapped(runner.inner) if isinstance(runner, _WrappedRunner) else runner


@dataclass(frozen=True)
class _WrappedSandbox(SandboxedWorkflowRunner):
    """Still a sandbox, since worker plugins that run later look for one to adjust."""

    wrap: Any = None

    def prepare_workflow(self, defn: Any) -> None:
        # Validating re-imports the workflow's module, and the answer is the same each time.
        if self.restrictions not in _validated.setdefault(defn.cls, []):
            unwrapped(self).prepare_workflow(defn)
            _validated[defn.cls].append(self.restrictions)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        return cast(WorkflowInstance, self.wrap(det, super().create_instance))


class _WrappedRunner(WorkflowRunner):
    def __init__(self, inner: WorkflowRunner, wrap: Wrap) -> None:
        self.inner = inner
        self._wrap = wrap

    def prepare_workflow(self, defn: Any) -> None:
        self.inner.prepare_workflow(defn)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        return self._wrap(det, self.inner.create_instance)

    def set_worker_level_failure_exception_types(
        self, types: Sequence[type[BaseException]]
    ) -> None:
        self.inner.set_worker_level_failure_exception_types(types)
