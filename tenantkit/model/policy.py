"""What a platform promises its tenants, in the form that checks read."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Any, TypeVar

from tenantkit.model.errors import UsageError
from tenantkit.model.locator import Envelope, Locator, column_of
from tenantkit.model.outside import Destination, Sealing
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Call, Queue

Step = str | Callable[[Call], bool]
"""A step's name, or a predicate on its calls."""
StepRef = str | Callable[..., Any]
"""An activity or workflow, or its name. Any other function is a predicate on a `Call`."""
P = TypeVar("P")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The tenants, where their ids live, and which queues belong to which region."""

    tenants: Sequence[Tenant] = ()
    tenant_of: Sequence[str | Callable[[Envelope], object]] = ()
    """Locators, such as `header:tenant-id` or `input:0.tenant_id`."""
    shared: Collection[str] = ()
    """Workflow types that serve several tenants on purpose."""
    regions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each region's task queues, as globs."""
    anywhere: Sequence[str] = ()
    """Globs of the task queues that belong to no region."""
    region_of: Callable[[str, str], str | None] | None = None
    """Maps a namespace and a task queue to a region, where globs cannot."""
    costs: Mapping[str, float | Callable[[Call], float]] = field(default_factory=dict)
    """The price of each paid step."""
    capped_step: Step | None = None
    """A step that a case runs only while it holds a permit."""
    commit_step: Step | None = None
    """The saga's commit step, after which nothing may be compensated."""
    at_least_once: Mapping[str, str] = field(default_factory=dict)
    """For each step that may repeat its effects, a glob of their keys."""
    unlisted: Callable[[str], Tenant | None] | None = None
    """Looks up a tenant id that is not in `tenants`, for when there are too many to list."""
    destinations: Sequence[Destination] = ()
    """The region, or the tenant, of each endpoint and database that activities call."""
    filters_in_code: Collection[str] = ()
    """Activities that read every tenant's data on purpose, and pick out their own."""
    sealing: Sealing | None = None
    overshoot: float = 0
    """How much a tenant's spending may exceed its budget."""
    budget_period: timedelta | None = None
    parts: Sequence[object] = ()
    """What an adapter declares for each topic, such as its `Reviews`, with steps by name."""

    def part(self, kind: type[P]) -> P | None:
        """The part of this class, as in `policy.part(Reviews)`."""
        return next((part for part in self.parts if isinstance(part, kind)), None)

    def tenant(self, any_id: object) -> Tenant | None:
        """The tenant with this name or id. `7` and `"7"` are the same id."""
        text = str(any_id)
        if text in self._tenants_by_id or self.unlisted is None or self.organisation(text):
            return self._tenants_by_id.get(text)
        return self._look_up(text)

    def lists(self, any_id: object) -> bool:
        """Whether a listed tenant, or a parent organisation, has this id."""
        return str(any_id) in self._tenants_by_id or str(any_id) in self._organisations_by_id

    def hosted_in(self, namespace: str) -> list[str]:
        """The names of the tenants that have this namespace."""
        return self._names_by_namespace.get(namespace, [])

    def organisation(self, any_id: object) -> Tenant | None:
        """The parent organisation, at any level, that has this name or id."""
        return self._organisations_by_id.get(str(any_id))

    def tenant_or_organisation(self, any_id: object) -> Tenant | None:
        """Whichever has this name or id."""
        return self.tenant(any_id) or self.organisation(any_id)

    def lineage(self, name: str) -> set[str]:
        """This name, and those of the organisations above it."""
        known = self.tenant_or_organisation(name)
        return {name, *(parent.name for parent in (known.ancestors if known else ()))}

    def are_unrelated(self, name: str, other: str) -> bool:
        """Whether they differ, and neither is an organisation above the other."""
        return name not in self.lineage(other) and other not in self.lineage(name)

    def identify(self, envelope: Envelope) -> Iterator[tuple[Locator, str]]:
        """Each locator that finds an id in the envelope, with that id."""
        for locator in self.locators:
            found = locator.find(envelope)
            if found is not None:
                yield locator, str(found)

    def named_by(self, envelope: Envelope) -> Tenant | None:
        """The first known tenant that the envelope names."""
        return next(filter(None, (self.tenant(i) for _, i in self.identify(envelope))), None)

    def is_anywhere(self, task_queue: str) -> bool:
        """Whether the queue is in `anywhere`, by a glob narrower than any region's match."""
        free = [glob for glob in self.anywhere if fnmatchcase(task_queue, glob)]
        owned = [g for globs in self.regions.values() for g in globs if fnmatchcase(task_queue, g)]
        return any(all(is_narrower(glob, other) for other in owned) for glob in free)

    def with_regions(self, queues: Iterable[Queue]) -> Policy:
        """A copy of this policy that uses the regions recorded for these queues."""
        known = {(queue.namespace, queue.name): queue.region for queue in queues if queue.region}
        if not known or self.region_of is not None:
            return self
        return replace(self, region_of=lambda namespace, name: known.get((namespace, name)))

    def region(self, namespace: str, task_queue: str) -> str | None:
        """The region of a queue, or None if the policy does not know it."""
        if self.region_of is not None and (region := self.region_of(namespace, task_queue)):
            if not isinstance(region, str):
                raise UsageError(f"region_of must return a region's name or None, not {region!r}")
            return region
        matching = [
            region
            for region, globs in self.regions.items()
            if any(fnmatchcase(task_queue, glob) for glob in globs)
        ]
        if len(matching) > 1:
            raise UsageError(
                f"task queue {task_queue!r} matches the globs of {' and '.join(matching)}; "
                "narrow them so that each queue has one region"
            )
        return matching[0] if matching else None

    @cached_property
    def locators(self) -> tuple[Locator, ...]:
        """The locators that read what goes through Temporal."""
        return tuple(Locator.parse(spec) for spec in self.tenant_of if not column_of(spec))

    @cached_property
    def tenant_columns(self) -> tuple[str, ...]:
        """The columns that hold the tenant's id, each as `NAME` or `TABLE.NAME`."""
        return tuple(filter(None, map(column_of, self.tenant_of)))

    @cached_property
    def _look_up(self) -> Callable[[str], Tenant | None]:
        assert self.unlisted is not None
        return cache(self.unlisted)

    @cached_property
    def _names_by_namespace(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for tenant in (tenant for tenant in self.tenants if tenant.namespace):
            names.setdefault(str(tenant.namespace), []).append(tenant.name)
        return names

    @cached_property
    def _organisations_by_id(self) -> dict[str, Tenant]:
        parents = (parent for tenant in self.tenants for parent in tenant.ancestors)
        return {i: parent for parent in parents for i in parent.all_ids}

    @cached_property
    def _tenants_by_id(self) -> dict[str, Tenant]:
        by_id = {
            t.namespace: t
            for t in self.tenants
            if t.namespace and len(self.hosted_in(t.namespace)) == 1
        }
        return by_id | {i: t for t in self.tenants for i in t.all_ids}


def is_narrower(glob: str, other: str) -> bool:
    """Whether `other` matches everything that `glob` does, and more."""
    return glob != other and fnmatchcase(glob, other)
