"""Controls that call the adapter's hooks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Effect
from tenantkit.runtime.collect import read_effects
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness

__tracebackhide__ = True


async def call_with_client(kit: Harness, tenant: Tenant, hook: str, *args: Any) -> Any:
    """Call a hook as the tenant, with its client and these arguments."""
    scenario = kit._scenario
    scenario.context.hops.meddled_with.add(tenant.name)
    with scenario.acting_as(tenant):
        async with scenario.watchdog.waiting(f"the adapter's {hook}()"):
            method = getattr(kit.adapter, hook)
            return await scenario.hooks.call(method, scenario.client(tenant), *args)


async def call_as_owner(run: CaseHandle, hook: Callable[..., Any], *args: Any) -> None:
    """Call a hook inside the adapter's `as_tenant` for the case's tenant."""
    hooks = run._scenario.hooks
    with hooks.as_tenant(run.case.tenant):
        await hooks.call(hook, *args)


async def call_reconciler(kit: Harness, reconcile: Callable[..., Any]) -> None:
    """Call the adapter's reconciler, as no tenant."""
    async with kit._scenario.watchdog.waiting("the adapter's `recovery.reconcile`"):
        await kit._scenario.hooks.call(reconcile, kit)


async def effects_now(kit: Harness) -> tuple[Effect, ...]:
    """What the adapter's `effects` lists."""
    async with kit._scenario.watchdog.waiting("the adapter's effects()"):
        return await read_effects(kit._scenario)


async def freeze_effects(kit: Harness) -> None:
    """Give the trace the effects as they are now, and not as the scenario leaves them."""
    kit._scenario.state.recorder.effects = await effects_now(kit)
