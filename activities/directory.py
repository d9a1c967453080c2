"""Who the tenants are, and what each may use."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, Self

from activities.errors import InvalidInput, UnknownRegion, UnknownTenant
from activities.validation import require, require_id
from workflows.routing import REGIONS
from workflows.tenancy.messages import Limits


@dataclass(frozen=True)
class Pool:
    pool_id: str
    region: str
    owner_id: str | None
    """None for a region's shared pool."""


def shared_pool(region: str) -> Pool:
    return Pool(f"shared-{region}", region, None)


@dataclass(frozen=True)
class TenantSettings:
    tenant_id: str
    region: str
    tier: Literal["enterprise", "standard"] = "standard"
    budget: int = 10_000
    max_concurrent_loans: int = 10
    calls_per_minute: int = 600

    def __post_init__(self) -> None:
        require_id(self.tenant_id, "tenant_id")
        require(self.tier in ("enterprise", "standard"), "tier must be enterprise or standard")
        require(self.budget >= 0, "budget is negative")
        require(self.max_concurrent_loans > 0, "max_concurrent_loans must be positive")
        require(self.calls_per_minute > 0, "calls_per_minute must be positive")

    @property
    def limits(self) -> Limits:
        return Limits(self.budget, self.max_concurrent_loans, self.calls_per_minute)

    @property
    def pool(self) -> Pool:
        if self.tier == "enterprise":
            return Pool(f"{self.tenant_id}-dedicated", self.region, self.tenant_id)
        return shared_pool(self.region)


@dataclass(frozen=True)
class PlatformSettings:
    review_deadline: timedelta = timedelta(hours=48)
    """From the opening of a review to its escalation."""
    review_expiry: timedelta = timedelta(days=7)
    """From the opening of a review to its expiry."""
    permit_reclaim: timedelta = timedelta(minutes=5)
    """How long a terminated loan's permit can keep another loan waiting."""
    operations_per_run: int = 50
    """How many updates a tenancy workflow takes before it continues as new."""

    def __post_init__(self) -> None:
        require(self.review_deadline > timedelta(0), "review_deadline must be positive")
        require(self.review_expiry > self.review_deadline, "review_expiry must follow the deadline")
        require(self.permit_reclaim > timedelta(0), "permit_reclaim must be positive")
        require(self.operations_per_run > 0, "operations_per_run must be positive")


class TenantDirectory:
    def __init__(
        self, tenants: Iterable[TenantSettings] = (), settings: PlatformSettings | None = None
    ) -> None:
        self.settings = settings or PlatformSettings()
        self._tenants = {tenant.tenant_id: tenant for tenant in tenants}

    @classmethod
    def from_toml(cls, path: Path) -> Self:
        document = tomllib.loads(path.read_text(encoding="utf-8"))
        require(document.get("tenants"), "there is no [tenants.NAME] table")
        try:
            settings: dict[str, Any] = {}
            for name, value in document.get("settings", {}).items():
                is_duration = name.endswith("_seconds")
                settings[name.removesuffix("_seconds")] = (
                    timedelta(seconds=value) if is_duration else value
                )
            tenants = [TenantSettings(name, **keys) for name, keys in document["tenants"].items()]
            directory = cls(tenants, PlatformSettings(**settings))
        except TypeError as error:
            raise InvalidInput(f"a setting is missing, unknown or mistyped: {error}") from error
        for tenant in tenants:
            directory.get(tenant.tenant_id)  # An unknown region stops the start, not a loan.
        return directory

    def add(self, tenant: TenantSettings) -> None:
        self._tenants[tenant.tenant_id] = tenant

    def remove(self, tenant_id: str) -> None:
        self._tenants.pop(tenant_id, None)

    def update(self, tenant_id: str, **changes: Any) -> None:
        self.add(replace(self._find(tenant_id), **changes))

    def get(self, tenant_id: str) -> TenantSettings:
        tenant = self._find(tenant_id)
        if tenant.region not in REGIONS:
            raise UnknownRegion(f"the platform does not run in region {tenant.region!r}")
        return tenant

    def pool(self, pool_id: str) -> Pool:
        for tenant in self._tenants.values():
            if tenant.pool.pool_id == pool_id:
                return tenant.pool
        raise InvalidInput(f"no tenant uses the pool {pool_id!r}")

    def _find(self, tenant_id: str) -> TenantSettings:
        if tenant_id not in self._tenants:
            raise UnknownTenant(f"unknown tenant {tenant_id!r}")
        return self._tenants[tenant_id]
