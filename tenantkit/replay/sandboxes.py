"""Sparing a replay the sandbox's imports, which are most of its cost."""

from __future__ import annotations

import weakref
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from temporalio.worker import WorkflowInstance, WorkflowInstanceDetails
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from tenantkit.sdk.private import instance_in, sandbox_of

_MOST_KEPT = 32


class _Sandbox(NamedTuple):
    made_for: tuple[type, object, object]
    """The workflow's class, the restrictions and the inner runner's class."""
    modules: Any


_idle: deque[_Sandbox] = deque(maxlen=_MOST_KEPT)
_never_shared: weakref.WeakSet[type] = weakref.WeakSet()


@dataclass(frozen=True)
class ReusingRunner(SandboxedWorkflowRunner):
    """Runs a workflow among the modules in which it last replayed without a finding.

    Their globals are then no longer new, so such a replay can clear a run but never accuse it.
    """

    _in_use: list[tuple[_Sandbox, bool]] = field(default_factory=list, init=False)

    def prepare_workflow(self, defn: Any) -> None:
        """The SDK only tries an import here, which the replay repeats."""

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        """Take an idle sandbox, so that no other replay can, or else make one."""
        wanted = (det.defn.cls, self.restrictions, self.runner_class)
        if sandbox := next((one for one in list(_idle) if one.made_for == wanted), None):
            _idle.remove(sandbox)
            self._in_use.append((sandbox, True))
            return instance_in(sandbox.modules, det)
        instance = super().create_instance(det)
        self._in_use.append((_Sandbox(wanted, sandbox_of(instance)), False))
        return instance

    def settle(self, *, is_clean: bool) -> bool:
        """Call it after each replay. It returns whether that replay's result stands."""
        stands = True
        while self._in_use:
            sandbox, was_reused = self._in_use.pop()
            workflow = sandbox.made_for[0]
            if is_clean and workflow not in _never_shared:
                _idle.append(sandbox)
            elif was_reused and not is_clean:
                _never_shared.add(workflow)
                stands = False
        return stands
