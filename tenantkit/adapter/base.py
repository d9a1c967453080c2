"""The class that a platform subclasses."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenantkit.adapter.cases import Case, Decision, Size
from tenantkit.checks.budget.part import Budget
from tenantkit.checks.concurrency.part import Concurrency
from tenantkit.checks.offboarding.part import Offboarding
from tenantkit.checks.rates.part import RateLimit
from tenantkit.checks.recovery.part import Recovery
from tenantkit.checks.review.part import Reviews
from tenantkit.checks.suspension.part import Suspension
from tenantkit.model.locator import Envelope
from tenantkit.model.outside import Destination, Sealing
from tenantkit.model.policy import StepRef
from tenantkit.model.stored import Store
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Effect

if TYPE_CHECKING:
    from temporalio.client import Client, ScheduleHandle, WorkflowHandle, WorkflowUpdateHandle
    from temporalio.common import SearchAttributeKey

    Begun = WorkflowHandle[Any, Any] | WorkflowUpdateHandle[Any] | ScheduleHandle

Actions = Mapping[str, Callable[[], Awaitable[Any]]]


class Adapter:
    """Subclass this to describe a platform. Define `workers`, and `start` if it has `tenants`.

    Hooks may be plain or async. Read tenants from `self.tenants` or `case.tenant`, since
    suites vary their regions and limits.
    """

    tenants: Sequence[Tenant] = ()
    tenant_of: Sequence[str | Callable[[Envelope], object]] = ()
    """Where the tenant id lives, such as `header:tenant-id` or `input:0.tenant_id`."""
    shared: Collection[StepRef] = ()
    """Workflows that serve several tenants on purpose."""
    regions: Mapping[str, Sequence[str]] = {}
    """Each region's task queues, as globs."""
    anywhere: Sequence[str] = ()
    """Globs of the task queues that belong to no region, and carry only ids."""
    outside_destinations: Sequence[Destination] = ()
    """The endpoints and databases that activities call. Set it in `world` if ports vary."""
    outside_stores: Sequence[Store] = ()
    """Stores that tenantkit cannot list by itself. Set it in `world`."""
    filters_in_code: Collection[StepRef] = ()
    """Activities that read every tenant's data on purpose. What they return is still checked."""
    refuse_undeclared_hosts: bool = False
    """Whether to block an activity's connection to an undeclared host, and end the scenario."""
    sealing: Sealing | None = None
    external_queues: Sequence[str] = ()
    """Globs of the task queues that workers outside this process poll."""
    nexus_endpoints: Mapping[str, str | tuple[str, str]] = {}
    """Each Nexus endpoint's task queue, or its namespace and task queue."""
    client_options: Mapping[str, Any] = {}
    """Arguments for `Client.connect`, such as `data_converter`, `interceptors` and `plugins`."""
    search_attributes: Sequence[SearchAttributeKey[Any]] = ()
    reviews: Reviews | None = None
    budget: Budget | None = None
    concurrency: Concurrency | None = None
    rate_limit: RateLimit | None = None
    suspension: Suspension | None = None
    offboarding: Offboarding | None = None
    sizes: Sequence[Size] = ()
    recovery: Recovery = Recovery()
    virtual_clock: bool = False
    """Whether `time.time()` and `datetime.now()` give the virtual time, as leases need."""
    redirect_clients: bool = False
    """Whether every `Client.connect` in this process returns an observed test-server client."""
    hooks_in_thread: bool = False
    """Whether plain hooks run on a thread of their own, as Django's ORM needs."""

    def world(self, folder: Path) -> Any:
        """Create fresh databases or fakes for the real activities, and keep them on `self`.

        It is called once per scenario with an empty folder, and not again after a crash.
        To clean up afterwards, `yield` once.
        """

    def workers(self, client: Client) -> Any:
        """Build the workers, unstarted. Called for each namespace, and again after a crash.

        It may also return objects that wrap workers, or be the platform's own `main()`.
        """
        raise NotImplementedError

    async def start(self, client: Client, case: Case) -> Begun:
        """Start one case the way production does, and return its workflow handle.

        Return an update handle if the update's result ends the case, or a schedule handle if a
        schedule is about to start it.
        """
        raise NotImplementedError

    async def turn_result(self, client: Client, case: Case) -> Any:
        """For a long-lived workflow: return the case's result, or None until it is done."""
        raise NotImplementedError

    async def send_turn(self, client: Client, case: Case, turn: str) -> Any:
        """Send the case's workflow one more message, with `turn` as its id. Raise if rejected."""
        raise NotImplementedError

    async def handled_turns(self, client: Client, case: Case) -> Iterable[Any]:
        """Return one entry per handling of a message, in order. Each must contain its id."""
        raise NotImplementedError

    def as_tenant(self, tenant: Tenant) -> Any:
        """Make the code act as this tenant, as by setting a context variable. `yield` once.

        It wraps each hook call and each message that is sent on a tenant's behalf.
        """

    # The runtime builds on this class, so an override names the runtime's types itself.
    def stubs(self, kit: Any) -> None:
        """Set default stubs on the `Harness`. Unlike a test's own, they may go unused."""

    async def finish(self, run: Any) -> None:
        """Do what an ordinary case needs in order to end, such as signalling its `CaseHandle`."""

    def region_of(self, namespace: str, task_queue: str) -> str | Awaitable[str | None] | None:
        """Return a task queue's region, if the globs in `regions` cannot express it."""
        return None

    def effects(self) -> Iterable[Effect] | Awaitable[Iterable[Effect]]:
        """List what has really happened outside Temporal."""
        raise NotImplementedError

    def outcome(self, result: Any) -> Any:
        """Reduce a workflow's result to its business meaning, without times or random ids."""
        return result

    def act_as(self, client: Client, actor: Tenant, case: Case) -> Actions | Awaitable[Actions]:
        """Return the entry points to try as `actor`, as a mapping of names to async functions.

        Each one tries to signal, update, query or cancel the case.
        """
        raise NotImplementedError

    async def decide(self, client: Client, case: Case, decision: Decision) -> Any:
        """Send a reviewer's decision. Raise if the platform rejects it."""
        raise NotImplementedError

    async def comment(self, client: Client, case: Case) -> Any:
        """Send an open review a message that is not a decision, such as a comment."""
        raise NotImplementedError

    async def amend(self, client: Client, case: Case) -> Any:
        """Change the `content` of the case's request, as its requester. Raise if rejected."""
        raise NotImplementedError

    async def pool_of(self, client: Client, case: Case) -> str | None:
        """Return the reviewer pool that the case's open review was assigned to."""
        raise NotImplementedError

    async def spent(self, client: Client, tenant: Tenant) -> float:
        """Return the tenant's spending according to the platform's own counter."""
        raise NotImplementedError

    async def suspend(self, client: Client, tenant: Tenant) -> Any:
        """Suspend the tenant, as an operator would."""
        raise NotImplementedError

    async def delete_tenant(self, client: Client, tenant: Tenant) -> Any:
        """Delete the tenant and all that it has, as an operator would, or start what does."""
        raise NotImplementedError


HOOKS = [
    name for name, value in vars(Adapter).items() if inspect.isfunction(value) and name[0] != "_"
]


def provides(adapter: Adapter, part: str) -> bool:
    """Whether the adapter sets this attribute or overrides this hook."""
    value = getattr(adapter, part, None)
    if inspect.ismethod(value):
        return value.__func__ is not getattr(Adapter, part, None)
    return bool(value) and value is not getattr(Adapter, part, None)


def hook_outline(hook: str) -> str:
    """A hook's first line, such as `async def start(self, client, case)`."""
    function = getattr(Adapter, hook)
    prefix = "async def" if inspect.iscoroutinefunction(function) else "def"
    return f"{prefix} {hook}({', '.join(inspect.signature(function).parameters)})"
