"""Recording what a workflow's own code asks for, before the harness changes any of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from temporalio import workflow
from temporalio.worker import (
    ExecuteWorkflowInput,
    WorkflowInboundInterceptor,
    WorkflowInstanceDetails,
)

from tenantkit.model.trace import Refusal
from tenantkit.runtime.observers.errors import attempt_error
from tenantkit.runtime.observers.options import step_options
from tenantkit.runtime.observers.runners import Create
from tenantkit.runtime.observers.unordered import UnorderedCalls
from tenantkit.runtime.state.scenario_state import Recorder, ScenarioState
from tenantkit.sdk.private import (
    Activation,
    Completion,
    current_instance,
    variants,
    watch_callers,
    watch_local_refusals,
)
from tenantkit.sdk.source_lines import LineFinder


class ObservedCode:
    """Stands next to one instance of a workflow, inside any control."""

    def __init__(
        self, create: Create, state: ScenarioState, details: WorkflowInstanceDetails
    ) -> None:
        self._info = details.info
        self._recorder = state.recorder
        self._run = state.runs.by_id[details.info.run_id]
        hooking: Any = self._hook
        classes = [*details.interceptor_classes, hooking]
        self._inner: Any = create(dataclasses.replace(details, interceptor_classes=classes))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def activate(self, activation: Activation) -> Completion:
        completion: Completion = self._inner.activate(activation)
        for kind, command in variants(completion.successful.commands):
            if kind in ("schedule_activity", "schedule_local_activity"):
                self._recorder.step_options[step_options(self._info, command)] = None
        return completion

    def _hook(self, next: WorkflowInboundInterceptor) -> WorkflowInboundInterceptor:
        """Poses as an interceptor class, which is the one hook that runs inside the instance."""
        instance, policy = current_instance(), self._info.retry_policy
        self._finder = LineFinder(instance)
        unordered = UnorderedCalls(self._run, self._finder, self._recorder.warnings.append)
        watch_callers(instance, unordered.see)
        watch_local_refusals(instance, self._refused)
        listed = policy.non_retryable_error_types if policy else None
        return _Failures(next, listed, self._recorder) if listed else next

    def _refused(self, name: str) -> None:
        run = self._run
        run.lines[name] = self._finder.current()
        refusal = Refusal(
            reason="unregistered",
            step=name,
            is_local=True,
            namespace=run.namespace,
            run_id=run.run_id,
            workflow_type=run.workflow_type,
            task_queue=self._info.task_queue,
        )
        self._recorder.refusals[refusal] = None


class _Failures(WorkflowInboundInterceptor):
    """Notes the error of a run whose own retry policy lists error types."""

    def __init__(
        self, next: WorkflowInboundInterceptor, listed: Sequence[str], recorder: Recorder
    ) -> None:
        super().__init__(next)
        self._listed = listed
        self._errors = recorder.attempt_errors

    async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
        info = workflow.info()
        try:
            return await super().execute_workflow(input)
        except Exception as error:
            self._errors.append(attempt_error(info.run_id, info.workflow_type, error, self._listed))
            raise
