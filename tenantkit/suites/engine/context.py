"""What a rule may use: the part of the lab that is public."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import Any, Protocol

from tenantkit.adapter import Adapter, StepRef
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.workers.stubs import Stub


class RuleContext(Protocol):
    """What a rule is given. It runs scenarios, and gathers their verdicts without raising."""

    adapter: Adapter
    tenants: list[Tenant]
    """The adapter's tenants, with budgets and rate limits too high to be reached."""
    policy: Policy

    def scenario(
        self,
        *checks: str | Callable[[Trace, Policy], Verdict],
        tenants: Sequence[Tenant] | None = None,
        when: str = "",
        **options: Any,
    ) -> AbstractAsyncContextManager[Harness]:
        """A harness that these checks judge. `when` is added to each finding."""

    def add(self, *verdicts: Verdict, when: str = "") -> None:
        """Gather verdicts that the rule has reached by itself."""

    def has(self, part: str) -> bool:
        """Whether the adapter has this hook or attribute."""

    def changed(self, changes: Mapping[str, Mapping[str, Any]]) -> list[Tenant]:
        """The tenants, with other settings for some, as in `{"acme": {"budget": 5}}`."""

    async def clean_run(self, tenant: Tenant, *, review: bool = False) -> Trace:
        """The trace of the tenant's case run alone. If that fails, the rule is inconclusive.

        Ask before a scenario. Inside one, the rule may be stopped and run again from its start.
        """

    async def run_case(self, kit: Harness, tenant: Tenant, *, review: bool = False) -> CaseHandle:
        """Start a case and take it to its end."""

    async def lead_to(self, kit: Harness, run: CaseHandle, step: str) -> None:
        """Take a case as far as a step, with an approval or the adapter's `finish` if need be."""

    async def complete(self, kit: Harness, run: CaseHandle, *, approve: bool = True) -> bool:
        """Take a case to its end, deciding its review if it has one. False if it never ends."""

    async def complete_all(self, kit: Harness, runs: Sequence[CaseHandle]) -> None:
        """Take the cases to their ends. None waits for a message while time passes for another."""

    def hold(self, kit: Harness, step: StepRef, length: timedelta, *, after: bool = False) -> Stub:
        """Hold a step's calls while time passes. Their timeouts are lengthened by `length`."""

    async def follow(self, kit: Harness, run: CaseHandle) -> None:
        """Move time for as long as the case goes on by itself. It need not end."""

    async def call(self, kit: Harness, tenant: Tenant, hook: str, *args: Any) -> Any:
        """Call a hook of the adapter's as the tenant, with its client and these arguments."""
