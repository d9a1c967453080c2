"""Holding a step that may be known only by a predicate."""

from __future__ import annotations

from temporalio import activity

from tenantkit.adapter import StepRef, as_step
from tenantkit.checks.steps import is_step
from tenantkit.runtime.controls.platform import activity_names
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.workers.stubs import Stub


class Hold:
    """Blocks the calls of a step, which is given by name or by a predicate on calls."""

    def __init__(self, kit: Harness, *steps: StepRef) -> None:
        self._kit = kit
        self._stubs = [stub.holds() for step in steps for stub in self._stubs_of(step)]

    def remove(self) -> None:
        """Release the held calls, and take no new ones."""
        for stub in self._stubs:
            stub.remove()

    def _stubs_of(self, ref: StepRef) -> list[Stub]:
        kit, step = self._kit, as_step(ref)
        if isinstance(step, str):
            return [kit.stub(ref)]

        def passes(*_: object) -> bool:
            info = activity.info() if activity.in_activity() else None
            use = info and not info.is_local and (info.workflow_run_id, info.activity_id)
            return any(c.use == use and is_step(c, step) for c in kit.calls())

        names = activity_names(kit)
        return [kit.stub(name, when=passes) for name in names]
