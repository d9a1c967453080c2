"""Checking the arguments of the steps that a workflow task begins.

The SDK decodes a step's arguments before any interceptor runs, so the check is on this side.
"""

from __future__ import annotations

from temporalio.converter import SerializationContext, WorkflowSerializationContext

from tenantkit.contracts.validate import arguments_problem
from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.state.runs import LiveRun, line_of_step
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.sdk.compat import activity_context
from tenantkit.sdk.private import Completion, variants


def argument_problem(context: ScenarioContext, run: LiveRun, task: Completion) -> Finding | None:
    """The finding for the first step that cannot take what it is given."""
    for kind, step in variants(task.successful.commands):
        is_child = kind == "start_child_workflow_execution"
        if not is_child and kind not in ("schedule_activity", "schedule_local_activity"):
            continue
        name = step.workflow_type if is_child else step.activity_type
        queue = context.pool.plain_queue(getattr(step, "task_queue", "")) or run.pending.queue
        signature = context.signature(name, queue, is_child)
        if signature is None:
            continue
        within: SerializationContext
        if is_child:
            within = WorkflowSerializationContext(
                namespace=run.namespace, workflow_id=step.workflow_id
            )
        else:
            within = activity_context(
                run.namespace,
                run.workflow_id,
                run.workflow_type,
                name=name,
                task_queue=queue,
                step_id=step.activity_id,
                local=kind == "schedule_local_activity",
            )
        converter = context.state.converters[run.namespace].with_context(within).payload_converter
        if why := arguments_problem(
            step.input if is_child else step.arguments, signature, converter
        ):
            return Finding(
                "contract/arguments",
                f"{run.workflow_type} calls {name} with what it cannot take: {why}",
                places=(Place("found", run.workflow_id, run.run_id, None, name),),
                location=line_of_step(run, name),
            )
    return None
