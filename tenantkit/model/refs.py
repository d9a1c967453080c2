"""What identifies a workflow, and one use of a step."""

from __future__ import annotations

from typing import NamedTuple


class WorkflowRef(NamedTuple):
    """A workflow, across all its runs. Two namespaces may use one id."""

    namespace: str
    id: str


class StepUse(NamedTuple):
    """One use of a step, across all its attempts."""

    run_id: str
    step_id: str


class OfWorkflow:
    """Base of the records that name a workflow."""

    namespace: str
    workflow_id: str

    @property
    def workflow(self) -> WorkflowRef:
        """The workflow that it names."""
        return WorkflowRef(self.namespace, self.workflow_id)
