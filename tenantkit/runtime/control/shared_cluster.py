"""On a shared cluster, keeping a workflow's own commands from other people's workflows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from temporalio.common import WorkflowIDReusePolicy

from tenantkit.model.errors import UsageError
from tenantkit.runtime.workers.context import ScenarioContext

_REACHING_OUT = ("signal_external_workflow_execution", "request_cancel_external_workflow_execution")


def strangers(
    context: ScenarioContext, namespace: str, commands: Iterable[Any]
) -> Iterator[tuple[str, str]]:
    """The namespace and id of each workflow that these would touch, and that is not known here."""
    for command in commands:
        variant = command.WhichOneof("variant")
        target = getattr(command, variant)
        if variant in _REACHING_OUT:
            target = target.workflow_execution
        elif (
            variant != "start_child_workflow_execution"
            or target.workflow_id_reuse_policy != WorkflowIDReusePolicy.TERMINATE_IF_RUNNING
        ):
            continue
        key = (target.namespace or namespace, target.workflow_id)
        if target.workflow_id and key not in context.journal.newest:
            yield key


async def claim_all(context: ScenarioContext, workflows: Iterable[tuple[str, str]]) -> None:
    """Raise `UsageError` if any of them is someone else's."""
    for namespace, workflow_id in workflows:
        if namespace not in context.pool.clients:
            raise UsageError(f"{workflow_id} is in {namespace}, which this test may not use")
        await context.server.claim(namespace, workflow_id)
