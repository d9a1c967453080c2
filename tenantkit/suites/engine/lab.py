"""Where a rule runs its scenarios."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import inspect
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from datetime import datetime
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from tenantkit.adapter import Adapter, policy_of
from tenantkit.adapter.needs import unmet
from tenantkit.checks.evidence import Evidence
from tenantkit.checks.registry import causes_in, named_checks, needs_checkpoint, validate_checks
from tenantkit.checks.shapes import is_list
from tenantkit.checks.topic import Check
from tenantkit.config.settings import Settings
from tenantkit.model.errors import CheckFailed, NeedsTimeSkipping, Stuck, UsageError, did_you_mean
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict, worst_status
from tenantkit.model.withholding import with_urls_cut
from tenantkit.runtime.controls.cases import started_cases, where_it_failed
from tenantkit.runtime.controls.disturbances import prepare_for_suite
from tenantkit.runtime.controls.records import (
    cases_left_alone,
    deadlines_of_runs,
    has_inventory,
    hider_of_values,
    tasks_that_ask,
    unfired_faults,
)
from tenantkit.runtime.controls.stores import take_inventory
from tenantkit.runtime.controls.waits import server_skips_time
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.cache import Shared
from tenantkit.suites.engine.clean_runs import Baseline, baseline_of, why_unclean
from tenantkit.suites.engine.driving import CaseDriver
from tenantkit.suites.engine.ledger import Attempted, Edit, Keep, Ledger, LeftAlone, is_for
from tenantkit.suites.engine.sweep_plan import SweepPlan
from tenantkit.suites.engine.worlds import Worlds

__tracebackhide__ = True

T = TypeVar("T")
_OPTIONS = sorted(inspect.signature(Harness).parameters.keys() - {"adapter", "checks", "settings"})
_CHANGE_A_CASE = ("start_time", "unpatched", "strict")
_PLENTY = 10_000


class RuleEnded(Exception):
    """Ends the rule early. Its verdicts already give the reason."""


class NotChecked(Exception):
    """The rule does not apply here, and is listed as not checked with this reason."""


def _refuse_unknown(what: str, given: Iterable[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise UsageError(f"{name!r} is not {what}.{did_you_mean(name, known)}")


class Lab(Ledger, CaseDriver):
    """Runs scenarios of one adapter, and enters what they find in its ledger."""

    def __init__(
        self,
        adapter: Adapter,
        make: Callable[..., Harness],
        settings: Settings,
        shared: Shared,
        extra_checks: Sequence[Check] = (),
    ) -> None:
        super().__init__()
        self.options: Mapping[str, Any] = {}
        """The `case.options` of the kind of case that it starts."""
        self.adapter = adapter
        self.settings = settings
        self.evidence: list[Evidence] = []
        """The least that its scenarios must show between them."""
        self.stops_early = False
        self.counts_baselines = True
        """Whether the verdicts of the clean runs that it uses become its own."""
        self.plan = SweepPlan()
        self._make = make
        self._extra_checks = extra_checks
        self._shared = shared
        self._worlds = Worlds()
        self._messages = WeakKeyDictionary()
        # Only the suites of these limits are about reaching them, and they set their own.
        self.tenants = [
            dataclasses.replace(
                tenant,
                budget=tenant.budget and tenant.budget * _PLENTY,
                rate_limit=tenant.rate_limit and tenant.rate_limit * _PLENTY,
            )
            for tenant in adapter.tenants
        ]
        self.policy = policy_of(self._adapter_with(self.tenants))

    @property
    def skips_time(self) -> bool:
        """Whether the server can skip time."""
        return server_skips_time(self.settings)

    @property
    def basis(self) -> object:
        """Labs with an equal one have the same clean runs."""
        return id(self.adapter), repr(self.options)

    @contextlib.contextmanager
    def apart(
        self,
        keep: Keep,
        *,
        when: str = "",
        edit: Edit | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Iterator[Lab]:
        """An empty lab like this one. However the block ends, this one absorbs `keep` of it.

        `absorb` can take more afterwards. Options make it start another kind of case.
        """
        own = copy.copy(self)
        own.clear()
        own.options = self.options if options is None else options
        own.evidence, own.stops_early, own.counts_baselines, own.plan = [], False, True, SweepPlan()
        try:
            yield own
        finally:
            self.absorb(own, keep, when=when, edit=edit)

    async def apply(self, rule: Callable[[Lab], Awaitable[None]]) -> None:
        """Run a rule's body. It cannot end early and hold."""
        evidence = list(self.evidence)

        def forget() -> None:
            self.clear()
            self.evidence = list(evidence)

        try:
            await self._worlds.run(lambda: rule(self), forget)
        except RuleEnded as error:
            if worst_status(self.verdicts) == "held":
                self.broke_off("the rule", error)
            raise

    def has(self, part: str) -> bool:
        """Whether the adapter has this part."""
        return not unmet(self.adapter, [part])

    def broke_off(self, what: str, error: BaseException) -> None:
        """Record that an error or a hang kept this from being tried to its end."""
        cause = error.__cause__ or error if isinstance(error, RuleEnded) else error
        self.missed(
            f"{what} broke off",
            "a hook that raises, or a case that gets stuck, in this situation: correct that",
            self.quote(cause),
        )

    def quote(self, error: BaseException) -> str:
        """An error's text, without the credentials that it may hold."""
        return with_urls_cut(self._worlds.hide(f"{type(error).__name__}: {error}"))

    def changed(self, changes: Mapping[str, Mapping[str, Any]]) -> list[Tenant]:
        """The tenants, with other settings for those that are named."""
        _refuse_unknown("a tenant", changes, [tenant.name for tenant in self.tenants])
        for settings in changes.values():
            _refuse_unknown("a setting of a tenant", settings, list(Tenant.__annotations__))
        return [dataclasses.replace(t, **changes.get(t.name, {})) for t in self.tenants]

    @contextlib.asynccontextmanager
    async def scenario(
        self,
        *checks: str | Check,
        tenants: Sequence[Tenant] | None = None,
        when: str = "",
        reconciles: bool = True,
        compares: bool = True,
        **options: Any,
    ) -> AsyncIterator[Harness]:
        """A harness whose findings are collected here. If it ends early, so does the rule.

        Unless it `compares` nothing, each case that it leaves alone must end as it does alone.
        """
        if self.stops_early and self.is_violated:
            raise RuleEnded
        validate_checks(checks)
        _refuse_unknown("an option of a rule's scenario", options, _OPTIONS)
        named = named_checks()
        # Given as functions, they leave the declarations to be judged over all scenarios.
        judges = [named.get(check, check) if isinstance(check, str) else check for check in checks]
        self.topics |= {name for name in named if name in checks}
        kit = self._make(
            self._adapter_with(self.tenants if tenants is None else tenants),
            checks=[*judges, *self._extra_checks],
            settings=self.settings,
            **options,
        )
        prepare_for_suite(kit, self.options)
        left_alone = None
        try:
            async with self._worlds.one(), kit:
                began = kit.now
                yield kit
                await self.await_last_answers(kit)
                if reconciles:
                    await self.reconcile(kit)
                if compares and options.keys().isdisjoint(_CHANGE_A_CASE):
                    left_alone = await self._left_alone(kit, began, reconciles=reconciles)
                if needs_checkpoint(checks):
                    await kit.checkpoint()
        except (UsageError, NeedsTimeSkipping):
            raise
        except Exception as error:
            if isinstance(error, Stuck) or not isinstance(error, CheckFailed):
                self._explain(kit, error, when)
                raise
        finally:
            if kit.record:
                self.records[kit.record] = None
        # A rule sets holds for paths that a case may not take, so unused ones are no fault.
        self.add(*kit.verdicts, when=when)
        self.scenarios.append(Attempted(kit.trace, when, unfired_faults(kit), left_alone))

    async def probe(self, check: str, when: str, work: Callable[[Lab], Awaitable[None]]) -> None:
        """Try a situation that the adapter's case does not bring about, and go on whatever comes.

        The findings of `check` count. So does work that breaks off or misses its target, as a gap.
        """
        if self.stops_early and self.is_violated:
            return
        with self.apart(Keep.RECORDS) as own:
            try:
                await work(own)
            except NeedsTimeSkipping:
                raise
            except Exception as error:
                own.broke_off(f"the scenario {when}", error)
            else:
                own.name_unfired_faults()
            finally:
                if found := [v for v in own.verdicts if v.check in (check, "suite") and v.findings]:
                    self.absorb(own, Keep.SCENARIOS)
                    self.add(*(Verdict(v.check, v.findings) for v in found), when=when)

    def name_unfired_faults(self) -> None:
        """Record a gap for each step that a fault was meant for, and that no scenario disturbed.

        Workflow tasks merge, and polls vary, as timing has it. A step's first use does not.
        """
        usual = {(t, step) for (t, _), clean in self.baselines.items() for step in clean.steps}
        known = {tenant for tenant, _ in usual}
        usual |= {(t.name, step) for t in self.tenants if t.name not in known for _, step in usual}
        for fault in self.never_fired():
            if fault.nth in (1, None) and any(is_for(fault, *spot) for spot in usual):
                self.inconclusive(
                    "fault/never-fired",
                    f"{fault!r} never fired, though the clean run took that step",
                    "the platform takes different steps from run to run",
                )

    async def lead_to(
        self, kit: Harness, run: CaseHandle, step: str, *, beside: Sequence[CaseHandle] = ()
    ) -> None:
        """Take a case as far as a step. If it never gets there, that is a gap."""
        await super().lead_to(kit, run, step, beside=beside)
        if not run.calls(step):
            self.missed(
                f"{run.case.tenant.name}'s case never came to {step}, so nothing was tried there",
                "a path that depends on chance or on an earlier case",
            )

    async def run_once(
        self, key: Hashable, work: Callable[[Lab], Awaitable[T]]
    ) -> tuple[Lab, T | None]:
        """Run work that all rules need once, in a separate lab. None if it ended early."""
        settings = dataclasses.replace(self.settings, rerun="")
        options = tuple(getattr(self._make, "keywords", {}).items())
        # A rule may replace the lab's adapter. The cached lab keeps these ids from being reused.
        ids = tuple(map(id, [self.adapter, *self._extra_checks]))
        key = (settings, options, ids, repr(self.options), key)

        async def run() -> tuple[Lab, T | None]:
            result = None
            with self.apart(Keep.RECORDS) as own, contextlib.suppress(RuleEnded):
                result = await work(own)
            if result is not None:
                # The rule's own would keep its last scenario alive for the whole run.
                own._worlds, own._messages = Worlds(), WeakKeyDictionary()  # noqa: SLF001
                self._shared[key] = (own, result)
            return own, result

        own, result = self._shared.get(key) or await self._worlds.outside(key, run)
        # Each rule that relies on it has its records, so the order of tests makes no difference.
        self.absorb(own, Keep.RECORDS)
        return own, result

    async def require(self, key: Hashable, work: Callable[[Lab], Awaitable[T]]) -> T:
        """The result of `run_once`. Work that ends early ends the rule, with its findings."""
        own, result = await self.run_once(key, work)
        if result is None:
            self.absorb(own)
            raise RuleEnded
        return result

    async def baseline(self, tenant: Tenant, *, review: bool = False) -> Baseline:
        """The tenant's case run alone. If that is not clean, the rule ends."""
        when = f"running {tenant.name} alone{', with a review' if review else ''}"

        async def run(lab: Lab) -> Baseline:
            raised_at = None
            async with lab.scenario(when=when) as kit:
                await lab.run_case(kit, tenant, review=review)
                raised_at = await where_it_failed(started_cases(kit)[0])
            baseline = dataclasses.replace(
                baseline_of(kit.trace, kit.histories),
                asks=tasks_that_ask(kit),
                deadlines=deadlines_of_runs(kit),
            )
            if finding := why_unclean(baseline, raised_at):
                lab.add(*causes_in(kit.trace, lab.policy), Verdict("suite", (finding,)), when=when)
                raise RuleEnded
            return baseline

        if (tenant.name, review) not in self.baselines:
            own, baseline = await self.run_once(("baseline", tenant.name, review), run)
            if baseline is None:
                self.absorb(own)
                raise RuleEnded
            self.add(*(own.verdicts if self.counts_baselines else ()))
            self.baselines[tenant.name, review] = baseline
        return self.baselines[tenant.name, review]

    async def clean_run(self, tenant: Tenant, *, review: bool = False) -> Trace:
        """The trace of that baseline."""
        return (await self.baseline(tenant, review=review)).trace

    async def _left_alone(
        self, kit: Harness, began: datetime, *, reconciles: bool
    ) -> LeftAlone | None:
        """None if no tenant had another beside it. Without `effects`, the stores are read."""
        everyone = [started.case.tenant.name for started in started_cases(kit)]
        reviews = {
            case.tenant.name: review
            for case in cases_left_alone(kit)
            for review in (True, False)
            if case.tenant in self.tenants
            if case.options == {**self.options, **self.case_options(review=review)}
        }
        if len({*everyone}) < 2 or not reviews:
            return None
        is_whole = reconciles or not (self.adapter.recovery and self.adapter.recovery.reconcile)
        is_plain = len(everyone) == len(reviews) and all(s.has_ended for s in started_cases(kit))
        if is_plain and reconciles and not self.has("effects") and not has_inventory(kit):
            await kit.settle()
            await take_inventory(kit)
        return LeftAlone(reviews, self.basis, began, is_whole)

    def _adapter_with(self, tenants: Sequence[Tenant]) -> Adapter:
        adapter = copy.copy(self.adapter)
        adapter.tenants = list(tenants) if is_list(tenants) else tenants
        return adapter

    def _explain(self, kit: Harness, error: Exception, when: str) -> None:
        """End the rule on a hang, or on an error that a violation explains."""
        if kit.record is None:
            return
        trace = kit.trace
        self._worlds.hide = hider_of_values(kit)
        self.scenarios.append(Attempted(trace, when, ()))
        causes = causes_in(trace, policy_of(kit.adapter))
        self.add(*(error.verdicts if isinstance(error, Stuck) else ()), *causes, when=when)
        if causes or isinstance(error, Stuck):
            raise RuleEnded from error
