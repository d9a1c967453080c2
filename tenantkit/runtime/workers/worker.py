"""What the harness knows of one worker."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from temporalio.common import WorkerDeploymentVersion
from temporalio.worker import Worker, WorkerConfig

from tenantkit.runtime.state.queues import TaskKind
from tenantkit.sdk.definitions import Signature, signature_of


@dataclass(eq=False, kw_only=True)
class WorkerState:
    """One worker, from its making to its end."""

    identity: str
    namespace: str
    queue: str
    config: Mapping[str, Any]
    """Its settings as the user gave them."""
    steps: Mapping[str | None, Signature]
    workflows: Mapping[str | None, Signature]
    is_helper: bool = False
    """Whether it is the harness's own, which crashes and outages leave alone."""
    built_from: Mapping[str, Any] = field(default_factory=dict)
    """For a watched test's worker: the very settings that the SDK went on with."""
    is_stand_in: bool = False
    """Whether it polls a queue only for the sake of stubs."""
    sdk: Worker | None = None
    dead: bool = False
    """From the instant of a crash: nothing that it does is reported."""
    frozen: bool = False
    """Its activities' code may not run on, not even to clean up."""
    cut: threading.Event = field(default_factory=threading.Event)
    """Set once its connection to the server is gone."""

    @staticmethod
    def of(config: WorkerConfig, identity: str) -> WorkerState:
        """The record of a worker that is being built."""
        return WorkerState(
            identity=identity,
            namespace=config["client"].namespace,
            queue=config["task_queue"],
            config=dict(config),
            steps=_signatures(config["activities"]),
            workflows=_signatures(config["workflows"]),
        )

    @property
    def place(self) -> tuple[str, str]:
        """Its namespace and task queue."""
        return self.namespace, self.queue

    @property
    def takes(self) -> list[TaskKind]:
        """The kinds of task that it polls for."""
        kinds: dict[TaskKind, object] = {
            "workflow": self.workflows,
            "activity": self.steps and not self.config["no_remote_activities"],
            "nexus": self.config.get("nexus_service_handlers"),
        }
        return [kind for kind, has in kinds.items() if has]

    @property
    def version(self) -> WorkerDeploymentVersion | None:
        """Its deployment version, if it takes only that version's tasks."""
        deployment = self.config.get("deployment_config")
        return deployment.version if deployment and deployment.use_worker_versioning else None


def _signatures(registered: Iterable[object]) -> dict[str | None, Signature]:
    return {found.name: found for found in map(signature_of, registered) if found}


current_worker: ContextVar[WorkerState] = ContextVar("tenantkit_worker")
