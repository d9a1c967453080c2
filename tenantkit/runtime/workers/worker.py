"""What the harness knows of one worker."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from temporalio.common import WorkerDeploymentVersion
from temporalio.worker import Worker

from tenantkit.runtime.state.queues import TaskKind
from tenantkit.sdk.definitions import Signature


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
    sdk: Worker | None = None
    dead: bool = False
    """From the instant of a crash: nothing that it does is reported."""
    frozen: bool = False
    """Its activities' code may not run on, not even to clean up."""
    cut: threading.Event = field(default_factory=threading.Event)
    """Set once its connection to the server is gone."""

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


current_worker: ContextVar[WorkerState] = ContextVar("tenantkit_worker")
