"""Where a rule runs its scenarios and gathers their verdicts."""

from __future__ import annotations

import asyncio
import copy
import dataclasses
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from tenantkit.adapter import Adapter, policy_of, provides
from tenantkit.checks.comparison import ending
from tenantkit.checks.steps import at_case
from tenantkit.histories.history import History
from tenantkit.model.errors import CheckFailed, NeedsTimeSkipping, Stuck, UsageError
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Call, Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.runtime.adapters.calling import resolved
from tenantkit.runtime.exit_checks import CHECKS, Check
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.servers.kinds import SERVERS
from tenantkit.settings import Settings

__tracebackhide__ = True

_PLENTY = 10_000
_baselines: dict[object, tuple[Adapter, Baseline]] = {}


class RuleEnded(Exception):
    """The rule goes no further, and its verdicts already say why."""


@dataclass(frozen=True)
class Baseline:
    """One tenant's case, run alone and undisturbed."""

    trace: Trace
    uses: Sequence[Call]
    """The first attempt of each activity that the case ran, in order."""
    attempts_allowed: Mapping[str, int]
    """Each activity's maximum attempts, where its retry policy sets any."""

    @property
    def steps(self) -> list[str]:
        """The activities' names, each once."""
        return list(dict.fromkeys(call.name for call in self.uses))

    @property
    def retried_steps(self) -> list[str]:
        """Those that get a second attempt, and get it in virtual time."""
        remote = {call.name for call in self.uses if call.kind == "activity"}
        return [s for s in self.steps if s in remote and self.attempts_allowed.get(s) != 1]


class Lab:
    """Runs scenarios of one adapter. A finding is gathered, not raised, so none hides another."""

    def __init__(
        self,
        adapter: Adapter,
        make: Callable[..., Harness],
        settings: Settings,
        extra_checks: Sequence[Check] = (),
    ) -> None:
        self.adapter = adapter
        self.settings = settings
        self.traces: list[Trace] = []
        self.stops_early = False
        self._make = make
        self._extra_checks = extra_checks
        self._parts: list[Verdict] = []
        # Only the budget suite is about running out, and it sets its own limits.
        self.tenants = [
            dataclasses.replace(t, budget=t.budget * _PLENTY) if t.budget else t
            for t in adapter.tenants
        ]
        self.policy = policy_of(self._adapter_with(self.tenants))

    @property
    def verdicts(self) -> list[Verdict]:
        """One for each check, over all the scenarios so far."""
        checks = dict.fromkeys(part.check for part in self._parts)
        return [Verdict.merged(c, (p for p in self._parts if p.check == c)) for c in checks]

    @property
    def is_violated(self) -> bool:
        """Whether any scenario so far has broken a rule."""
        return any(part.status == "violated" for part in self._parts)

    @property
    def skips_time(self) -> bool:
        """Whether the server can skip time."""
        return SERVERS[self.settings.server].skips_time

    def fresh(self) -> Lab:
        """A lab like this one, with no verdicts yet."""
        return Lab(self.adapter, self._make, self.settings, self._extra_checks)

    def add(self, *verdicts: Verdict, when: str = "") -> None:
        """Gather verdicts, with the situation in which they were reached."""
        for verdict in verdicts:
            findings = [
                dataclasses.replace(f, detail=f"{when}\n{f.detail}".strip())
                for f in verdict.findings
            ]
            self._parts.append(dataclasses.replace(verdict, findings=tuple(findings)))

    def lacks(self, code: str, message: str, likely: str) -> None:
        """Record that the rule could not get its evidence."""
        finding = Finding(code, message, severity="inconclusive", likely=likely)
        self.add(Verdict(code.partition("/")[0], (finding,)))

    def changed(self, changes: Mapping[str, Mapping[str, Any]]) -> list[Tenant]:
        """The tenants, with other settings for those that are named."""
        return [dataclasses.replace(t, **changes.get(t.name, {})) for t in self.tenants]

    @asynccontextmanager
    async def scenario(
        self,
        *checks: str | Check,
        tenants: Sequence[Tenant] | None = None,
        when: str = "",
        **options: Any,
    ) -> AsyncIterator[Harness]:
        """A harness whose findings are gathered here. If it breaks off, so does the rule."""
        if self.stops_early and self.is_violated:
            raise RuleEnded
        adapter = self._adapter_with(tenants or self.tenants)
        kit = self._make(
            adapter, checks=[*checks, *self._extra_checks], settings=self.settings, **options
        )
        try:
            async with kit:
                yield kit
        except (UsageError, NeedsTimeSkipping):
            raise
        except Exception as error:
            if not self._gather_from_broken(kit, checks, error, when):
                raise
        else:
            self.add(*kit.verdicts, when=when)
        self.traces.append(kit.trace)

    def case_options(self, *, review: bool) -> dict[str, Any]:
        """The options of an ordinary case, or of one that needs a review."""
        return dict(self.adapter.reviews.options) if review and self.adapter.reviews else {}

    @property
    def can_review(self) -> bool:
        """Whether the adapter can take a case through a review."""
        return self.adapter.reviews is not None and provides(self.adapter, "decide")

    async def lead_to(self, kit: Harness, run: CaseHandle, step: str) -> None:
        """Take a case as far as a step, with an approval or the adapter's `finish` if need be."""
        await kit.settle()
        if not run.calls(step):
            if self._is_reviewed(run) and await run.reaches_review():
                await run.decide(True)
            await self.finish(kit, run)
        await run.reaches(step)

    async def complete(self, kit: Harness, run: CaseHandle, *, approve: bool = True) -> bool:
        """Take a case to its end, deciding its review if it has one. False if it never ends."""
        if self._is_reviewed(run) and await run.reaches_review():
            deciding = await self.sending(kit, run.decide(approve))
            ended: bool = await self.alongside(deciding, self.see_out(kit, run))
            return ended
        return await self.see_out(kit, run)

    async def see_out(self, kit: Harness, run: CaseHandle) -> bool:
        """Take a case that needs no more decisions to its end. False if it never ends."""
        await self.finish(kit, run)
        return await run.ends()

    async def finish(self, kit: Harness, run: CaseHandle) -> None:
        """Call the adapter's `finish` once the case is at rest, unless it has ended by then."""
        if not provides(self.adapter, "finish"):
            return
        await kit.settle()
        try:
            if (await run.handle.describe()).status == WorkflowExecutionStatus.RUNNING:
                await resolved(kit.adapter.finish(run))
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise

    async def complete_all(self, kit: Harness, runs: Sequence[CaseHandle]) -> None:
        """Take each case to its end."""
        for run in runs:
            await self.complete(kit, run)

    async def sending(self, kit: Harness, request: Any) -> asyncio.Future[Any]:
        """Send a request whose answer may have to wait for time to move, or for a worker."""
        task: asyncio.Future[Any] = asyncio.ensure_future(request)
        await kit._scenario.updates.until_sent(task)
        return task

    async def alongside(self, task: asyncio.Future[Any], work: Any) -> Any:
        """Do the work, then see the task out."""
        try:
            result = await work
            await task
            return result
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def run_case(self, kit: Harness, tenant: Tenant, *, review: bool = False) -> CaseHandle:
        """Start a case and take it to its end."""
        run = await kit.start(tenant, **self.case_options(review=review))
        await self.complete(kit, run)
        return run

    async def in_lockstep(
        self, kit: Harness, steps: Iterable[str], tenants: Iterable[Tenant]
    ) -> list[CaseHandle]:
        """Start cases that pass each of these steps together, so that races really happen."""
        holds = [kit.stub(step).holds() for step in steps]
        runs = [await kit.start(tenant) for tenant in tenants]
        for hold in holds:
            await kit.settle()
            hold.remove()
        return runs

    async def baseline(self, tenant: Tenant, *, review: bool = False) -> Baseline:
        """The tenant's case run alone. It is kept, as every rule starts from it."""
        key = (id(self.adapter), dataclasses.replace(self.settings, rerun=""), tenant.name, review)
        if key not in _baselines:
            async with self.scenario(
                when=f"running {tenant.name} alone{', with a review' * review}"
            ) as kit:
                await self.run_case(kit, tenant, review=review)
            # The adapter is kept too, so that its id is never another's.
            _baselines[key] = (self.adapter, self._baseline_from(kit.trace, kit.histories, review))
        return _baselines[key][1]

    def _is_reviewed(self, run: CaseHandle) -> bool:
        wanted = self.case_options(review=True)
        return self.can_review and all(run.case.options.get(k) == v for k, v in wanted.items())

    def _baseline_from(self, trace: Trace, histories: Sequence[History], review: bool) -> Baseline:
        case = trace.cases[0]
        calls = [call for call in trace.calls_of(case) if call.kind != "child"]
        if case.status != "completed" or not calls:
            finding = Finding(
                "suite/no-clean-run",
                f"a clean case must run an activity and complete, not be {ending(case)}",
                severity="inconclusive",
                places=(at_case(case),),
                likely="correct the adapter's start(), or add finish() if a case awaits a message",
            )
            self.add(Verdict("suite", (finding,)), when="with its review approved" * review)
            raise RuleEnded
        uses = {(call.run_id, call.step_id): call for call in reversed(calls)}
        scheduled = (
            e.activity_task_scheduled_event_attributes for h in histories for e in h.events
        )
        allowed = {
            step.activity_type.name: step.retry_policy.maximum_attempts
            for step in scheduled
            if step.retry_policy.maximum_attempts
        }
        return Baseline(trace, sorted(uses.values(), key=lambda call: call.start_order), allowed)

    def _adapter_with(self, tenants: Sequence[Tenant]) -> Adapter:
        adapter = copy.copy(self.adapter)
        adapter.tenants = list(tenants)
        return adapter

    def _gather_from_broken(
        self, kit: Harness, checks: Sequence[str | Check], error: Exception, when: str
    ) -> bool:
        """True if the scenario ran to its end, and only its checks failed."""
        if isinstance(error, CheckFailed) and not isinstance(error, Stuck):
            # A rule sets holds for paths that a case may not take, so unused ones are no fault.
            self.add(*kit.verdicts, when=when)
            return True
        try:
            trace, policy = kit.trace, policy_of(kit.adapter)
        except UsageError:
            return False
        self.traces.append(trace)
        # An error such as a refused start is often a violation's symptom: report the cause.
        causes = [CHECKS[c](trace, policy) for c in checks if c in ("isolation", "residency")]
        causes = [
            dataclasses.replace(
                v, findings=tuple(f for f in v.findings if f.severity == "violation")
            )
            for v in causes
            if v.status == "violated"
        ]
        self.add(*causes, *(error.verdicts if isinstance(error, Stuck) else ()), when=when)
        if causes or isinstance(error, Stuck):
            raise RuleEnded from error
        return False
