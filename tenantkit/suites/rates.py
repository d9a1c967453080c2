"""The rate-limit suite."""

from __future__ import annotations

import math
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from tenantkit.checks.evidence import Evidence
from tenantkit.checks.rates.check import RATE_REACHED, check_unslowed, counted_calls
from tenantkit.checks.rates.part import RateLimit
from tenantkit.model.fault import Fault
from tenantkit.model.tenant import Tenant
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.conclusion import FAULTS
from tenantkit.suites.engine.lab import Lab, NotChecked, RuleEnded
from tenantkit.suites.engine.ledger import Keep
from tenantkit.suites.engine.load import POLLS, start_under
from tenantkit.suites.engine.suite import Suite, rule

_BYSTANDERS = Evidence("bystanders", RATE_REACHED.code, "the other tenant made no limited call")
_ROLLOVERS = Evidence("rollovers", "rate/no-rollover", "no workflow continued as new")


class RateLimitSuite(Suite):
    """The suite sets each tenant's `rate_limit` itself, to one call more than a case makes."""

    needs = ("rate_limit",)
    _topic = "rate"

    rollover_within: int = 12
    """The number of cases after which the limiter's workflow has surely continued as new."""

    @rule(sees=[RATE_REACHED])
    async def test_the_limit_is_reached_and_never_passed(self, lab: Lab) -> None:
        """More cases run than the limit allows, together and then one after another.

        A failure means that calls look at the window before others have written to it, that
        parallel branches share a slot, or that each workflow has a window of its own.
        """
        load = await _Load.of(lab)
        steps = (await lab.baseline(load.tenant)).steps
        async with load.scenario("all at once") as kit:
            holds = [kit.stub(step).holds() for step in steps]
            runs = await load.start(kit)
            for hold in holds:
                await kit.settle()
                hold.remove()
            await lab.complete_all(kit, runs)

        def reached_or_not(verdict: Verdict) -> Verdict:
            """Slow cases never reach the limit in this way, and the first scenario has."""
            findings = (f for f in verdict.findings if f.code != RATE_REACHED.code)
            return replace(verdict, findings=tuple(findings))

        with lab.apart(Keep.EVERYTHING, edit=reached_or_not) as own:
            async with load.scenario("one after another", own) as kit:
                await load.run_in_turn(kit, load.cases)

    @rule(sees=[RATE_REACHED, FAULTS])
    async def test_retries_count(self, lab: Lab) -> None:
        """Every limited step does its work, fails, and is retried.

        A failure means that a slot is taken once for all attempts. Take it in the activity, or
        retry in the workflow. If retries are free, set `RateLimit.counts_retries` to False.
        """
        if self.adapter.rate_limit and not self.adapter.rate_limit.counts_retries:
            raise NotChecked("the rate limit does not count retries")
        load = await _Load.of(lab)
        retried = [s for s in (await lab.baseline(load.tenant)).retried_steps if s in load.steps]
        if not retried:
            raise NotChecked("Temporal retries no limited step")
        async with load.scenario("with each call retried") as kit:
            kit.inject(*(Fault("fail-after", step, nth=None) for step in retried))
            await lab.complete_all(kit, await load.start(kit))

    @rule(sees=[RATE_REACHED, _ROLLOVERS])
    async def test_the_window_survives_continue_as_new(self, lab: Lab) -> None:
        """Cases keep the window full, and continue-as-new is suggested at each workflow task.

        A failure means that the window is not among continue-as-new's arguments.
        """
        load = await _Load.of(lab)
        async with load.scenario("with continue-as-new suggested") as kit:
            kit.inject(Fault("suggest-continue", nth=None))
            await load.run_in_turn(kit, max(load.cases, self.rollover_within))
        rollovers = sum(run.status == "continued" for run in kit.trace.runs)
        lab.add(Verdict("rate", examined={"rollovers": rollovers}))

    @rule("tenants", sees=[RATE_REACHED, _BYSTANDERS])
    async def test_one_tenant_does_not_slow_another(self, lab: Lab) -> None:
        """One tenant is far over its limit when each other tenant starts one case.

        A failure means that the limiter's key, or its workflow's id, lacks the tenant.
        """
        load = await _Load.of(lab)
        alone = {other: await lab.clean_run(other) for other in lab.tenants[1:]}
        async with load.scenario("") as kit:
            runs = await load.start(kit)
            await kit.settle()
            others = [run for other in alone for run in await load.start(kit, other, 1)]
            await lab.complete_all(kit, [*others, *runs])
        for other, trace in alone.items():
            lab.add(check_unslowed(trace, kit.trace, lab.policy, tenant=other.name))


class _Load:
    """A limit that one case fits, and enough cases to pass it."""

    def __init__(self, lab: Lab, steps: list[str]) -> None:
        rules = lab.policy.part(RateLimit)
        assert rules is not None
        self.tenant, self.steps = lab.tenants[0], steps
        self.limit = len(steps) + 1
        self.cases = math.ceil(self.limit * rules.burst / len(steps)) + 2
        self._lab = lab

    @staticmethod
    async def of(lab: Lab) -> _Load:
        rules = lab.policy.part(RateLimit)
        assert rules is not None
        clean = await lab.clean_run(lab.tenants[0])
        if calls := counted_calls(clean.calls, rules):
            return _Load(lab, [call.name for call in calls])
        lab.inconclusive(
            RATE_REACHED.code, "an ordinary case makes no limited call", RATE_REACHED.likely
        )
        raise RuleEnded

    def scenario(self, when: str, lab: Lab | None = None) -> AbstractAsyncContextManager[Harness]:
        lab = lab or self._lab
        limits = {
            t.name: {"rate_limit": self.limit, "max_concurrent": t.max_concurrent and self.cases}
            for t in lab.tenants
        }
        return lab.scenario("rate", tenants=lab.changed(limits), when=when, max_attempts=POLLS)

    async def start(
        self, kit: Harness, tenant: Tenant | None = None, cases: int | None = None
    ) -> list[CaseHandle]:
        """Leaves out the cases that the limit rejects at their start."""
        tenants = [tenant or self.tenant] * (cases or self.cases)
        return await start_under(kit.adapter.rate_limit, kit, tenants)

    async def run_in_turn(self, kit: Harness, cases: int) -> None:
        for _ in range(cases):
            await self._lab.complete_all(kit, await self.start(kit, cases=1))
