"""What a platform tells the harness and the suites about itself."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenantkit.model.locator import Envelope
from tenantkit.model.outside import Destination, Sealing
from tenantkit.model.policy import Policy, RateRules, ReviewRules, Step
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Call, Effect
from tenantkit.sdk.definitions import step_name

if TYPE_CHECKING:
    from faker import Faker
    from temporalio.client import Client, ScheduleHandle, WorkflowHandle, WorkflowUpdateHandle
    from temporalio.common import SearchAttributeKey

    from tenantkit.runtime.handle import CaseHandle
    from tenantkit.runtime.harness import Harness

    Begun = WorkflowHandle[Any, Any] | WorkflowUpdateHandle[Any] | ScheduleHandle

StepRef = str | Callable[..., Any]
"""An activity or workflow, or its name. Any other function is a predicate on a `Call`."""
Actions = Mapping[str, Callable[[], Awaitable[Any]]]


@dataclass(frozen=True, kw_only=True)
class Case:
    """One piece of work for one tenant, such as a loan or an order."""

    tenant: Tenant
    key: str
    """The business key. Every tenant gets the same ones, so that ids and caches can collide."""
    canary: str
    """The tenant's marker. Put it in the data that must not leak."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """What the test passed to `kit.start`, or the `options` of `Reviews`."""
    seed: int = 0
    workflow_id: str = ""
    """Known once the case has started."""
    _data_key: str = field(default="", repr=False)

    @cached_property
    def fake(self) -> Faker:
        """A Faker instance, seeded from the test seed, the tenant and the key."""
        from faker import Faker  # Slow to import, and many adapters never ask.

        fake = Faker()
        fake.seed_instance(f"{self.seed}/{self.tenant.name}/{self._data_key or self.key}")
        return fake


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A reviewer's decision, for `Adapter.decide` to send."""

    approve: bool
    tenant: Tenant
    """The tenant that the reviewer acts for, which may not be the case's."""
    pool: str | None = None
    """The reviewer's pool, which may not be the case's."""
    request: Call | None = None
    """The call that opened the request being decided. None if no request is open yet."""
    by_requester: bool = False
    """Whether the reviewer is the person who made the request."""


@dataclass(frozen=True, kw_only=True)
class Reviews:
    """How a case reaches a human review, and which steps mark its stages."""

    opened: StepRef
    """The activity that opens the review. The deadline runs from here."""
    gated: Sequence[StepRef]
    """Activities that may run only after an approval, and then run once."""
    refused: Sequence[StepRef] = ()
    """Activities that record a denial or an expiry."""
    deadline: timedelta | None = None
    escalation: StepRef | None = None
    """The activity that runs when the deadline passes."""
    options: Mapping[str, Any] = field(default_factory=lambda: {"review": True})
    """The `case.options` with which `start` makes a case that needs a review."""
    expiry: timedelta | None = None
    """How long after it opens a review expires, and can no longer be approved."""
    requester_may_approve: bool = True
    """Set it to False to test self-approval. `decide` must then honour `by_requester`."""
    content: Callable[[Call], Any] | None = None
    """Extracts what is being approved, such as an amount, from an opening call or a gated call, so
    that the two can be compared. It returns None for a call with no such content.
    """


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What steps cost, and what running out looks like."""

    costs: Mapping[StepRef, float | Callable[[Call], float]]
    """Each paid activity's price, or a function from its call to its price."""
    stopped: Callable[[Any], bool]
    """Whether a case's result, or its error, means that the budget ran out."""
    rollover_within: int = 20
    """The number of cases within which the counter's workflow is sure to continue as new."""
    overshoot: float = 0
    """How much spending may exceed the limit, if a cost is known only after the call."""
    period: timedelta | None = None
    """How often the budget is refilled."""


@dataclass(frozen=True, kw_only=True)
class RateLimit:
    """Which calls count against `Tenant.rate_limit`, and over how long."""

    steps: Sequence[StepRef]
    """The activities that count. Each attempt that does its work is one call."""
    per: timedelta = timedelta(minutes=1)
    burst: float = 1
    """The multiple of the limit allowed in one window: 2 for fixed windows or a token bucket."""
    rejected: Callable[[Any], bool] | None = None
    """For a limit that rejects: whether a case's result, or its error, is such a rejection."""
    counts_retries: bool = True
    """False if the provider counts attempts that share an idempotency key as one call."""


@dataclass(frozen=True, kw_only=True)
class Suspension:
    """What a suspended tenant may no longer do."""

    stops: Sequence[StepRef]
    """The activities that do paid or outside work."""
    within: timedelta = timedelta(0)
    """How long a suspension may take to reach open cases."""


@dataclass(frozen=True)
class Size:
    """A number in `case.options`, such as an amount or a length, for the suites to vary."""

    option: str
    _: KW_ONLY
    up_to: int
    """The largest value to try."""
    review_above: float | None = None
    """The value above which a case needs a review, if this number decides that."""


@dataclass(frozen=True, kw_only=True)
class Concurrency:
    """Which step needs a concurrency permit, and how permits are released."""

    step: StepRef
    """An activity that a case runs only while it holds a permit."""
    reclaim_after: timedelta = timedelta(0)
    """How long the permit of a terminated run may stay taken."""
    admit_within: timedelta = timedelta(0)
    """How long a case may take to get a free permit, where the platform polls for one."""
    rejected: Callable[[Any], bool] | None = None
    """For a cap that rejects: whether a case's result, or its error, is such a rejection."""


@dataclass(frozen=True, kw_only=True)
class Recovery:
    """Recovery promises beyond the default, which is that all effects happen once or none do."""

    failed: Callable[[Any], bool] | None = None
    """Whether a result says that the case failed, so that its effects must be undone."""
    unknown: Callable[[Any], bool] | None = None
    """Whether a result or an error explicitly reports that the outcome is unknown."""
    commit: StepRef | None = None
    """A saga's commit point. Once this activity has completed, nothing may be undone."""
    at_least_once: Mapping[StepRef, str] = field(default_factory=dict)
    """For each activity whose retry may repeat its effects, a glob of those effects' keys."""
    reconcile: Callable[[Harness], object] | None = None
    """A plain or async function that runs the platform's sweeper, before a suite judges."""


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

    def stubs(self, kit: Harness) -> None:
        """Set default stubs. Unlike a test's own, they may go unused."""

    async def finish(self, run: CaseHandle) -> None:
        """Do what an ordinary case needs in order to end, such as sending a signal."""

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


def provides(adapter: Adapter, part: str) -> bool:
    """Whether the adapter sets this attribute or overrides this hook."""
    value = getattr(adapter, part)
    if inspect.ismethod(value):
        return value.__func__ is not getattr(Adapter, part)
    return bool(value) and value is not getattr(Adapter, part)


def as_step(ref: StepRef) -> Step:
    """The name of an activity or workflow. Any other function stays a predicate on calls."""
    return step_name(ref) or ref


def policy_of(adapter: Adapter) -> Policy:
    """Build the `Policy` that checks read from an adapter."""
    costs = adapter.budget.costs if adapter.budget else {}
    recovery = adapter.recovery or Recovery()
    # An async `region_of` is called during the scenario, and the trace keeps its results.
    region_of: Any = None if inspect.iscoroutinefunction(adapter.region_of) else adapter.region_of
    return Policy(
        tenants=tuple(adapter.tenants),
        tenant_of=tuple(adapter.tenant_of),
        shared={str(step_name(workflow)) for workflow in adapter.shared},
        regions=adapter.regions,
        anywhere=adapter.anywhere,
        region_of=region_of,
        costs={str(step_name(step)): cost for step, cost in costs.items()},
        reviews=_review_rules(adapter.reviews) if adapter.reviews else None,
        capped_step=as_step(adapter.concurrency.step) if adapter.concurrency else None,
        commit_step=as_step(recovery.commit) if recovery.commit else None,
        at_least_once={str(step_name(s)): glob for s, glob in recovery.at_least_once.items()},
        destinations=tuple(adapter.outside_destinations),
        sealing=adapter.sealing,
        overshoot=adapter.budget.overshoot if adapter.budget else 0,
        budget_period=adapter.budget.period if adapter.budget else None,
        rate=_rate_rules(adapter.rate_limit) if adapter.rate_limit else None,
    )


def _review_rules(reviews: Reviews) -> ReviewRules:
    return ReviewRules(
        opened=as_step(reviews.opened),
        gated=[as_step(step) for step in reviews.gated],
        refused=[as_step(step) for step in reviews.refused],
        escalation=as_step(reviews.escalation) if reviews.escalation else None,
        deadline=reviews.deadline,
        expiry=reviews.expiry,
    )


def _rate_rules(limit: RateLimit) -> RateRules:
    steps = {str(step_name(step)) for step in limit.steps}
    return RateRules(steps=steps, per=limit.per, burst=limit.burst)
