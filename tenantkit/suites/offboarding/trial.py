"""A scenario in which one tenant is alone, and is deleted at some moment."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from tenantkit.checks.offboarding.check import check_deletion
from tenantkit.checks.offboarding.usual import Usual
from tenantkit.model.tenant import Tenant
from tenantkit.runtime.controls.hooks import call_with_client
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.workers.stubs import Stub
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.offboarding.deleting import Caller, delete, look_later

__tracebackhide__ = True

Lead = Callable[[Lab, Harness, Tenant], Awaitable[Sequence[Stub]]]
"""Brings the tenant to the moment of its deletion. Gives the holds on its steps in flight."""


@dataclass(frozen=True)
class Trial:
    """The first of the lab's tenants is the one."""

    when: str
    lead: Lead
    usual: Usual
    _: KW_ONLY
    call: Caller = call_with_client
    may_raise: bool = False
    restartable: bool = False

    async def run(self, lab: Lab) -> None:
        """Add its verdict to the lab's."""
        tenant, when = lab.tenants[0], self.when
        async with lab.scenario(when=when, reconciles=False, restartable=self.restartable) as kit:
            holds = await self.lead(lab, kit, tenant)
            deletion = await delete(lab, kit, tenant, in_flight=holds, call=self.call)
            deletion = replace(deletion, later=await look_later(kit))
        trace, may_raise = kit.trace, self.may_raise
        lab.add(
            check_deletion(trace, lab.policy, deletion, self.usual, may_raise=may_raise), when=when
        )
