"""What all suites share: rules, and the one way in which each is decided."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pytest
from temporalio.service import RPCError

from tenantkit.adapter import Adapter, StepRef
from tenantkit.adapter.needs import known_needs, unmet
from tenantkit.adapter.validation import validate
from tenantkit.checks.evidence import Evidence
from tenantkit.checks.topic import Check
from tenantkit.config.settings import Settings
from tenantkit.model.errors import UsageError, did_you_mean
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.model.warnings import keep_warnings
from tenantkit.runtime.harness import Harness
from tenantkit.sdk.definitions import step_name
from tenantkit.suites.engine.bystanders import compare_bystanders
from tenantkit.suites.engine.cache import Cache, Shared
from tenantkit.suites.engine.conclusion import ANY_TOPIC, Survey, conclude
from tenantkit.suites.engine.defects import KnownDefect, applies, covers, problems_of
from tenantkit.suites.engine.kinds import EachKind
from tenantkit.suites.engine.lab import Lab, RuleEnded
from tenantkit.suites.engine.pytest_outcomes import (
    PLAN,
    present,
    shared_in,
    take_adapter,
    unclean_in,
)
from tenantkit.suites.engine.result import RuleResult, defects_result
from tenantkit.suites.engine.skipping import removed_rules, skip_problems, why_skipped
from tenantkit.suites.engine.spelling import misspelt_settings
from tenantkit.suites.engine.sweep_plan import SweepPlan
from tenantkit.suites.engine.unclean import UncleanRuns, Work

__tracebackhide__ = True

DEFECTS_TEST = "test_known_defects_are_still_there"

RuleBody = Callable[[Any, Lab], Awaitable[None]]


@dataclass(frozen=True)
class _Rule:
    body: RuleBody
    needs: tuple[str, ...]
    sees: Sequence[Evidence]


@dataclass(frozen=True)
class _Run:
    """What pytest, or `examine`, runs a rule with."""

    make: Callable[..., Harness]
    settings: Settings
    shared: Shared
    plan: SweepPlan
    stops_early: bool = False
    unclean: UncleanRuns | None = None


def rule(*needs: str, sees: Sequence[Evidence]) -> Callable[[RuleBody], Callable[..., None]]:
    """Make a test of `async def test_x(self, lab)`, which needs these parts of the adapter.

    It is inconclusive unless its scenarios show all that it `sees`, and a clean case completes.
    The test is plain and owns its event loop, so it runs under any asyncio plugin or none.
    """

    def decorate(body: RuleBody) -> Callable[..., None]:
        test = _as_test(body.__name__, body.__doc__)
        test.__dict__["rule"] = _Rule(body, needs, sees)
        return test

    return decorate


def _as_test(name: str, docstring: str | None) -> Callable[..., None]:
    def test(
        self: Suite,
        tenant_harness: Callable[..., Harness],
        tenantkit_settings: Settings,
        request: pytest.FixtureRequest,
    ) -> None:
        item = request.node
        take_adapter(self, item)
        shared = shared_in(item, getattr(self, "adapter", None))
        run = _Run(tenant_harness, tenantkit_settings, shared, item.stash.get(PLAN, SweepPlan()))
        # Each rule has to show for itself whether a known defect accounts for its failure.
        if not self.known_defects:
            run = replace(run, unclean=unclean_in(item, getattr(self, "adapter", None)))
        result = self._decide(name, run)
        # What a rule says of its failures would mislead, if no case gets as far as the rule.
        about = "" if run.unclean else inspect.getdoc(item.function)
        present(result, item, tenantkit_settings, about or "")

    test.__name__, test.__doc__ = name, docstring
    return test


class Suite:
    """The base of every suite. Subclass a suite in a test file, and give it an adapter."""

    adapter: Adapter
    skip: Mapping[str, str] = {}
    """Reasons for turning tests off, by test name, or by a hook that the adapter does not have."""
    known_defects: Sequence[KnownDefect] = ()
    extra_checks: Sequence[Check] = ()
    """Functions from a trace and a policy to a verdict, which judge every scenario too."""
    max_attempts: int = 25
    """How often an activity may fail under a retry policy that never gives up."""
    cases: Sequence[Mapping[str, Any]] = ({},)
    """The `case.options` of each kind of case. Every rule is applied to each."""
    needs: ClassVar[tuple[str, ...]] = ()
    """The parts of the adapter that all its rules need."""
    _topic: ClassVar[str] = ANY_TOPIC
    """The check under which the suite's counts go."""
    _groups_faults: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if cls.known_defects:
            about = "Each known defect still shows in some rule. If this fails, remove its entry."
            setattr(cls, DEFECTS_TEST, _as_test(DEFECTS_TEST, about))

    @classmethod
    def rule_names(cls) -> list[str]:
        """The names of the suite's tests."""
        names = dict.fromkeys(name for base in reversed(cls.__mro__) for name in vars(base))
        return [name for name in names if hasattr(getattr(cls, name, None), "rule")]

    def examine(
        self, name: str, settings: Settings | None = None, *, stop_early: bool = True
    ) -> tuple[list[Verdict], list[Trace]]:
        """Run one rule outside pytest, by default as far as its first violation.

        A verdict fails if the rule's test would. What was not checked, or is known, is a note.
        """
        tests = self._test_names()
        if name not in tests:
            raise UsageError(f"the suite has no rule {name!r}.{did_you_mean(name, tests)}")
        shared = self._cache.of(getattr(self, "adapter", None))
        run = _Run(Harness, settings or Settings(), shared, SweepPlan(), stop_early)
        result = self._decide(name, run)
        if result.error:
            raise result.error
        notes = [result.known, result.not_checked and f"not checked: {result.not_checked}"]
        said = [Verdict(self._topic, notes=(note,)) for note in notes if note]
        return [*result.verdicts, *said], [*result.traces]

    @functools.cached_property
    def _cache(self) -> Cache:
        return Cache()

    def _left_out(self) -> set[str]:
        return set()

    def _survey(self) -> Survey | None:
        """What to run before a predicate of the suite's topic is called wrong."""
        return None

    async def _confirm_clean_run(self, lab: Lab) -> None:
        """A rule has shown nothing if no case can complete anyway."""
        await lab.baseline(lab.tenants[0])

    def _kinds(self) -> Sequence[Mapping[str, Any]]:
        return self.cases

    def _test_names(self) -> list[str]:
        return [*self.rule_names(), *([DEFECTS_TEST] if hasattr(self, DEFECTS_TEST) else [])]

    def _decide(self, name: str, run: _Run) -> RuleResult:
        """Raises if the adapter or the suite is wrong."""
        if why := self._why_not_run(name, run.settings):
            return RuleResult(rule=name, not_checked=why)
        if name == DEFECTS_TEST:
            return self._look_for_defects(run)
        result = self._run_rule(name, run)
        keep_warnings([*result.findings, *(w for one in result.records for w in one.warnings)])
        return result

    def _run_rule(self, name: str, run: _Run) -> RuleResult:
        make = functools.partial(run.make, max_attempts=self.max_attempts)
        lab = Lab(self.adapter, make, run.settings, run.shared, self.extra_checks)
        lab.plan = replace(run.plan, leave_out=self._left_out(), is_grouped=self._groups_faults)
        defects = self._defects(run.settings)
        # A known defect must not end the search for a new one.
        lab.stops_early = run.stops_early and not defects
        apply: Work = functools.partial(self._apply, getattr(self, name).rule)
        if run.unclean is not None:
            key = (
                self._confirm_clean_run.__qualname__,
                self.max_attempts,
                *map(id, self.extra_checks),
            )
            apply = run.unclean.guard(apply, self._confirm_clean_run, key)
        result = replace(
            EachKind(lab, apply).run(name, self._topic, self._kinds()), defects=defects
        )
        if defects:
            kept = replace(result, error=None, traces=(), records=())
            run.shared[self._key(name, run.settings)] = kept
        return result

    async def _apply(self, rule: _Rule, lab: Lab) -> None:
        lab.evidence += rule.sees
        with contextlib.suppress(RuleEnded):
            try:
                await lab.apply(functools.partial(rule.body, self))
            except RPCError:
                await self._confirm_clean_run(lab)  # A case that dies at once takes no message.
                raise
            if not lab.is_violated:
                await self._confirm_clean_run(lab)
            # A user's own rule may have changed the world in a way that no trace shows.
            is_ours = rule.body.__module__.startswith("tenantkit.suites.")
            await compare_bystanders(lab, "violation" if is_ours else "warning")
        await conclude(lab, self._topic, None if lab.plan.is_partial else self._survey())

    def _defects(self, settings: Settings) -> list[KnownDefect]:
        return [d for d in self.known_defects if applies(d, self.adapter, settings.server)]

    def _is_known(self, finding: Finding, rule: str, settings: Settings) -> bool:
        return any(covers(defect, finding, rule) for defect in self._defects(settings))

    def _look_for_defects(self, run: _Run) -> RuleResult:
        """It runs the rules that this process has not, and their scenarios count for nothing."""
        settings = run.settings
        gone = self._defects(settings)
        if not gone:
            why = f"no defect is declared for this adapter on the {settings.server} server"
            return RuleResult(rule=DEFECTS_TEST, not_checked=why)
        if run.plan.is_partial:
            why = "a time budget may not reach a known defect"
            return RuleResult(rule=DEFECTS_TEST, not_checked=why)
        done = {name: run.shared.get(self._key(name, settings)) for name in self.rule_names()}
        unfinished = []
        for name in sorted(done, key=lambda name: done[name] is None):
            if any(d.rule in (None, name) for d in gone) and self._can_run(name, settings):
                result = done[name] or self._run_rule(name, run)
                gone = [d for d in gone if not any(covers(d, f, name) for f in result.findings)]
                if result.is_partial:
                    unfinished.append(name)
        return defects_result(DEFECTS_TEST, gone, sorted(unfinished))

    def _key(self, name: str, settings: Settings) -> tuple[type, str, Settings]:
        return type(self), name, replace(settings, rerun="")

    def _can_run(self, name: str, settings: Settings) -> bool:
        return name not in self.skip and not self._lacking(name, settings)

    def _lacking(self, name: str, settings: Settings) -> dict[str, str]:
        """The parts that a rule needs and the adapter does not have, each with what to add."""
        if name == DEFECTS_TEST or not isinstance(self.adapter, Adapter):
            return {}
        needs = [n for n in self.needs if n != "effects" or not self._uses_writes(settings)]
        return unmet(self.adapter, [*needs, *getattr(self, name).rule.needs])

    def _uses_writes(self, settings: Settings) -> bool:
        """Whether observed writes stand in for `effects`. A reason to skip those still holds."""
        return settings.observe and "effects" not in (self.skip or ())

    def _why_not_run(self, name: str, settings: Settings) -> str:
        """Raises with every problem of the adapter and the suite."""
        if not hasattr(self, "adapter"):
            raise UsageError(
                f"{type(self).__name__} needs `adapter = YourAdapter()`, or a fixture `adapter`"
            )
        lacking = self._lacking(name, settings)
        skip = self.skip if isinstance(self.skip, Mapping) else {}
        why = why_skipped(name, lacking, skip, self.adapter, self.needs)
        if not why and [*lacking] == ["effects"] and self._uses_writes(settings):
            why = "skipped: only effects() can say which writes are undone by which"
        needs = [
            f"{what}; or give a reason: skip = {{{part!r}: '…'}}"
            for part, what in lacking.items()
            if not why
        ]
        validate(self.adapter, self._own_problems(), rule=name, needs=needs)
        return why

    def _own_problems(self) -> Iterator[str]:
        own = (need for name in self.rule_names() for need in getattr(self, name).rule.needs)
        known = [*self._test_names(), *removed_rules(type(self)), *known_needs(), *self.needs, *own]
        if not self.cases or not all(isinstance(case, Mapping) for case in self.cases):
            yield "`cases` must list the options of at least one case, such as [{}]"
        yield from skip_problems(self.skip, known)
        listed = getattr(self.adapter, "tenants", ())
        tenants = (
            [t.name for t in listed if isinstance(t, Tenant)]
            if isinstance(listed, Sequence)
            else []
        )
        if isinstance(self.adapter, Adapter) and not listed:
            yield "`tenants` must be a list of Tenant, such as [Tenant('acme'), Tenant('globex')]"
        for defect in self.known_defects:
            yield from problems_of(defect, self.rule_names(), tenants)
        yield from misspelt_settings(type(self))


class SweepSuite(Suite):
    """A suite whose rules each run many independent scenarios."""

    leave_out: Sequence[StepRef] = ()
    """Activities or workflows that get no fault and are not varied, such as those that only log."""

    def _left_out(self) -> set[str]:
        return {str(step_name(step)) for step in self.leave_out}

    def _own_problems(self) -> Iterator[str]:
        yield from super()._own_problems()
        steps = self.leave_out
        if not isinstance(steps, list | tuple | set) or None in map(step_name, steps):
            yield "`leave_out` must list activities or workflows, or their names"
