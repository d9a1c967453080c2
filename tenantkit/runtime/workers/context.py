"""The parts of one scenario that its interceptors share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from tenantkit.model.fault import Fault
from tenantkit.model.refs import StepUse
from tenantkit.runtime.servers.base import Server, Workarounds
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.workers.external_workflows import OutsideWorkflows
from tenantkit.runtime.workers.faults import Faults
from tenantkit.runtime.workers.held_results import HeldResults
from tenantkit.runtime.workers.hops import Hops
from tenantkit.runtime.workers.meetings import Meeting
from tenantkit.runtime.workers.nexus import Nexus
from tenantkit.runtime.workers.order_faults import OrderFaults
from tenantkit.runtime.workers.pool import WorkerPool
from tenantkit.runtime.workers.stubs import Stubs
from tenantkit.runtime.workers.untimely_messages import UntimelyMessages
from tenantkit.sdk.definitions import Signature
from tenantkit.unpatched import asyncio

Resume = Callable[[Meeting], asyncio.Task[None] | None]


@dataclass(frozen=True, kw_only=True)
class ScenarioContext:
    """Interceptors in the client, in activities and around workflows all act through this."""

    state: ScenarioState
    server: Server
    workarounds: Workarounds
    pool: WorkerPool
    stubs: Stubs
    faults: Faults
    order_faults: OrderFaults
    held: HeldResults
    untimely: UntimelyMessages
    nexus: Nexus
    outside: OutsideWorkflows
    unpatched: dict[str, bool]
    """The ids of the patches that are withheld, and whether a workflow has asked for each."""
    strict: bool
    max_attempts: int
    workflow_cache: int | None
    keeps_workflows: bool
    activity_slots: int | None
    hops: Hops = field(default_factory=Hops)
    failures: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By run id and step, how often in a row it has failed without the test asking."""
    meetings: dict[str, Meeting] = field(default_factory=dict)
    """By step, the newest one of several cases' attempts."""
    lingering: dict[StepUse, Resume] = field(default_factory=dict)
    """The timed-out attempts that are to go on beside their retries."""
    late: dict[StepUse, Resume] = field(default_factory=dict)
    """Those that are to go on once their workflows have closed."""

    def unfired_faults(self) -> list[Fault]:
        """The faults that never found their moment."""
        unfired = [*self.faults.unfired(), *self.order_faults.unfired()]
        return [] if self.faults.may_not_fire else unfired

    def signature(self, name: str, queue: str, is_workflow: bool) -> Signature | None:
        """A step's types as a worker has them, or else as a stub of it does."""
        stubbed = (stub.signature for stub in self.stubs.named(name) if stub.signature)
        return self.pool.signature(name, queue, workflow=is_workflow) or next(stubbed, None)
