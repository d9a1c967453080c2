"""The steps with lasting effects. The store makes each happen once, however often it is tried."""

import asyncio

from temporalio import activity

from activities.directory import TenantDirectory
from activities.logs import log_step
from activities.store import LoanStore
from activities.validation import require, require_id
from workflows.models import Decision, Funds, Notification


class LendingActivities:
    def __init__(self, directory: TenantDirectory, store: LoanStore) -> None:
        self._directory = directory
        self._store = store

    @activity.defn
    async def reserve_funds(self, funds: Funds) -> None:
        self._begin("reserve_funds", funds)
        require(funds.amount > 0, "amount must be positive")
        await asyncio.to_thread(self._store.reserve_funds, funds)

    @activity.defn
    async def release_funds(self, funds: Funds) -> None:
        # No directory check: a tenant that was removed mid-loan still gets its money back.
        log_step("release_funds", funds.tenant_id, funds.application_id)
        await asyncio.to_thread(self._store.release_funds, funds)

    @activity.defn
    async def issue_decision(self, decision: Decision) -> None:
        self._begin("issue_decision", decision)
        require(decision.reason, "reason is empty")
        await asyncio.to_thread(self._store.record_decision, decision)

    @activity.defn
    async def notify(self, notification: Notification) -> None:
        self._begin("notify", notification)
        await asyncio.to_thread(self._store.record_notification, notification)

    def _begin(self, step: str, item: Funds | Decision | Notification) -> None:
        self._directory.get(item.tenant_id)
        require_id(item.application_id, "application_id")
        log_step(step, item.tenant_id, item.application_id)
