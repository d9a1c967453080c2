"""Controls that tell how the platform under test is built."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadConverter

from tenantkit.model.locator import Envelope
from tenantkit.model.outside import Destination
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Call
from tenantkit.runtime.control.dry_calls import headers_of_each_kind
from tenantkit.runtime.harness import Harness
from tenantkit.sdk.definitions import Signature

__tracebackhide__ = True


def definitions(kit: Harness) -> tuple[list[type], list[Callable[..., Any]]]:
    """The workflows and the activities of the platform's own workers."""
    configs = [worker.config for worker in kit._scenario.own_workers()]
    workflows = [flow for config in configs for flow in config["workflows"]]
    return workflows, [step for config in configs for step in config["activities"]]


def activity_names(kit: Harness) -> Iterable[str]:
    """The activities that some worker has."""
    return kit._scenario.pool.registered(workflows=False)


def types_of(kit: Harness, call: Call) -> tuple[Signature | None, PayloadConverter]:
    """The declared types of a call's step, and what converts its values."""
    context = kit._scenario.context
    signature = context.signature(call.name, call.task_queue, call.kind == "child")
    return signature, context.state.converter(call.namespace, call.workflow_id).payload_converter


def destinations(kit: Harness) -> list[Destination]:
    """What the adapter declares, in order, and with what its world has added."""
    return list(
        dict.fromkeys((*kit._scenario.policy.destinations, *kit._scenario.network.destinations))
    )


def start_headers(kit: Harness, tenant: Tenant) -> Mapping[str, Payload] | None:
    """The headers of the tenant's first start, as it left the platform's interceptors."""
    start = kit._scenario.context.hops.starts.get(tenant.name)
    return start.headers if start else None


async def calls_that_name(kit: Harness, tenant: Tenant) -> dict[str, bool] | None:
    """For each kind of client call, whether the interceptors put the tenant in its headers.

    None if the headers of the tenant's first start did not name it.
    """
    scenario = kit._scenario
    start = scenario.context.hops.starts.get(tenant.name)
    if start is None:
        return None
    decoder = scenario.state.decoder(start.client["namespace"])

    async def names_tenant(headers: Mapping[str, Payload]) -> bool:
        named = scenario.policy.named_by(Envelope(values=await decoder.named("header", headers)))
        return named is not None and named.name == tenant.name

    if not await names_tenant(start.headers):
        return None
    with scenario.hooks.as_tenant(tenant):
        async with scenario.watchdog.waiting("the platform's client interceptors"):
            sent = await headers_of_each_kind(start)
    return {kind: all([await names_tenant(h) for h in parts]) for kind, parts in sent.items()}
