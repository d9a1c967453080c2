"""What all suites share: rules as tests, declared skips, and known defects."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pytest
from temporalio.service import RPCError

from tenantkit import NOT_CHECKED
from tenantkit.adapter import Adapter, StepRef
from tenantkit.adapter.needs import NEEDS, unmet
from tenantkit.adapter.validation import validate
from tenantkit.checks.evidence import Evidence
from tenantkit.config.settings import Settings
from tenantkit.config.stash import VERDICTS
from tenantkit.model.errors import CheckFailed, NeedsTimeSkipping, UsageError, did_you_mean
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.model.warnings import keep_warnings
from tenantkit.report.text import format_verdict
from tenantkit.runtime.exit_checks import Check, raise_unless_held
from tenantkit.runtime.harness import Harness
from tenantkit.sdk.definitions import step_name
from tenantkit.suites.engine.conclusion import ANY_TOPIC, Survey, conclude
from tenantkit.suites.engine.defects import KnownDefect, covers, describe, problems_of
from tenantkit.suites.engine.lab import Lab, NotChecked, RuleEnded
from tenantkit.suites.engine.refusals import refused
from tenantkit.suites.engine.spelling import misspelt_settings
from tenantkit.suites.engine.sweep import gaps_of
from tenantkit.suites.engine.sweep_plan import SweepPlan

__tracebackhide__ = True

PLAN = pytest.StashKey[SweepPlan]()
"""Where the plugin leaves the command line's plan for a rule."""
_found: dict[tuple[type, str, Settings], list[Finding]] = {}

RuleBody = Callable[[Any, Lab], Awaitable[None]]


@dataclass(frozen=True)
class _Rule:
    body: RuleBody
    needs: tuple[str, ...]
    sees: Sequence[Evidence]


def rule(*needs: str, sees: Sequence[Evidence]) -> Callable[[RuleBody], Callable[..., None]]:
    """Make a test of `async def test_x(self, lab)`, which needs these parts of the adapter.

    It is inconclusive unless its scenarios show all that it `sees`, and a clean case completes.
    The test is plain and owns its event loop, so it runs under any asyncio plugin or none.
    """

    def decorate(body: RuleBody) -> Callable[..., None]:
        def test(
            self: Suite,
            tenant_harness: Callable[..., Harness],
            tenantkit_settings: Settings,
            request: pytest.FixtureRequest,
        ) -> None:
            self._take_adapter(request)
            self._test(body.__name__, tenant_harness, tenantkit_settings, request.node)

        test.__name__, test.__doc__ = body.__name__, body.__doc__
        test.__dict__["rule"] = _Rule(body, needs, sees)
        return test

    return decorate


class Suite:
    """The base of every suite. Subclass a suite in a test file, and give it an adapter."""

    adapter: Adapter
    skip: Mapping[str, str] = {}
    """Reasons, by test name or by the part of the adapter that the platform does not have.

    A reason excuses a missing hook or a lack of evidence. It never excuses a violation.
    """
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
            cls.test_known_defects_are_still_there = cls._check_defects  # type: ignore[attr-defined]

    @classmethod
    def rule_names(cls) -> list[str]:
        """The names of the suite's tests."""
        names = dict.fromkeys(name for base in reversed(cls.__mro__) for name in vars(base))
        return [name for name in names if hasattr(getattr(cls, name, None), "rule")]

    def examine(
        self, name: str, settings: Settings | None = None, *, stop_early: bool = True
    ) -> tuple[list[Verdict], list[Trace]]:
        """Run one rule outside pytest, by default as far as its first violation."""
        settings = settings or Settings()
        self._validate(name, settings)
        lab = self._lab(Harness, settings)
        lab.stops_early = stop_early
        if why := self._run(name, lab):
            lab.add(Verdict(self._topic, notes=(f"not checked: {why}",)))
        return lab.verdicts, lab.traces

    def _take_adapter(self, request: pytest.FixtureRequest) -> None:
        """A fixture called `adapter` stands in for the attribute, for this test alone."""
        given = inspect.getattr_static(self, "adapter", None)
        if given is not None and not _is_fixture(given):
            return
        try:
            self.adapter = request.getfixturevalue("adapter")
        except pytest.FixtureLookupError as error:
            if error.argname != "adapter":
                raise

    def _lab(
        self, make: Callable[..., Harness], settings: Settings, plan: SweepPlan | None = None
    ) -> Lab:
        make = functools.partial(make, max_attempts=self.max_attempts)
        lab = Lab(self.adapter, make, settings, self.extra_checks)
        lab.plan = dataclasses.replace(
            plan or lab.plan, leave_out=self._left_out(), is_grouped=self._groups_faults
        )
        return lab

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

    def _run(self, name: str, lab: Lab) -> str | None:
        """Gives the reason if the rule does not apply."""
        try:
            asyncio.run(self._apply_to_each_kind(getattr(self, name).rule, lab))
        except NotChecked as why:
            return str(why)
        except RPCError as error:
            lab.add(refused(error))
        finally:
            findings = [finding for verdict in lab.verdicts for finding in verdict.findings]
            _found[self._key(name, lab.settings)] = findings
            keep_warnings(findings)
        return None

    async def _apply_to_each_kind(self, rule: _Rule, lab: Lab) -> None:
        first, *others = self._kinds()
        lab.options = first
        await self._apply(rule, lab)
        for options in others:
            own = lab.fresh(options)
            own.stops_early, own.plan = lab.stops_early, lab.plan
            try:
                await self._apply(rule, own)
            finally:
                lab.absorb(own, when=f"with the options {options}")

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
        lab.plan.gaps = gaps_of(lab)
        lab.add(*(Verdict(self._topic, notes=(gap,)) for gap in lab.plan.gaps))
        await conclude(lab, self._topic, None if lab.plan.is_partial else self._survey())

    def _defects(self, settings: Settings) -> list[KnownDefect]:
        return [defect for defect in self.known_defects if defect.server in (None, settings.server)]

    def _is_known(self, finding: Finding, rule: str, settings: Settings) -> bool:
        return any(covers(defect, finding, rule) for defect in self._defects(settings))

    def _test(
        self, name: str, make: Callable[..., Harness], settings: Settings, item: pytest.Item
    ) -> None:
        def leave_unchecked(why: str) -> None:
            item.user_properties.append((NOT_CHECKED, why))

        excuse = self._excuse(name, settings)
        missing = self._validate(name, settings, excused=excuse is not None)
        if missing:
            leave_unchecked(f"skipped: {excuse}")
            pytest.skip(str(excuse))
        lab, unreachable = self._lab(make, settings, item.stash.get(PLAN, None)), None
        try:
            if why := self._run(name, lab):
                leave_unchecked(why)
                pytest.skip(why)
        except NeedsTimeSkipping as error:
            unreachable = error  # What was found before it still counts.
        for gap in lab.plan.gaps:
            leave_unchecked(gap)
        verdicts = item.stash[VERDICTS] = lab.verdicts
        item.add_report_section(
            "call", "tenantkit verdicts", "\n".join(map(format_verdict, verdicts))
        )
        failing = [finding for v in verdicts for finding in v.findings if finding.fails]
        can_excuse = self.skip.get(name) is not None or unreachable is not None
        excused = [f for f in failing if f.severity == "inconclusive" and can_excuse]
        known = [finding for finding in failing if self._is_known(finding, name, settings)]
        self._fail_on(verdicts, lambda f: f not in known and f not in excused, name, settings)
        if known:
            met = (d for d in self._defects(settings) if any(covers(d, f, name) for f in known))
            why = "; ".join(f"known defect {describe(d)}: {d.reason}" for d in met)
            leave_unchecked(why)
            pytest.xfail(why)
        if unreachable is not None:
            raise unreachable
        if excused:
            leave_unchecked(f"skipped: {excuse}")
            pytest.skip(str(excuse))

    def _fail_on(
        self,
        verdicts: Sequence[Verdict],
        counts: Callable[[Finding], bool],
        name: str,
        settings: Settings,
    ) -> None:
        kept = [
            dataclasses.replace(v, findings=tuple(filter(counts, v.findings))) for v in verdicts
        ]
        try:
            raise_unless_held(kept, settings.rerun)
        except CheckFailed as error:
            raise type(error)(
                f"{error}\n\n{inspect.getdoc(getattr(self, name))}", error.verdicts
            ) from None

    def _check_defects(
        self,
        tenant_harness: Callable[..., Harness],
        tenantkit_settings: Settings,
        request: pytest.FixtureRequest,
    ) -> None:
        """Each known defect still shows in some rule. If this fails, remove its entry."""
        self._take_adapter(request)
        settings = tenantkit_settings
        gone = self._defects(settings)
        if not gone:
            pytest.skip(f"no defect is declared for the {settings.server} server")
        if (plan := request.node.stash.get(PLAN, None)) and plan.is_partial:
            pytest.skip("a time budget may not reach a known defect")
        # Rules that have run in this process need not run again.
        for name in sorted(self.rule_names(), key=lambda n: self._key(n, settings) not in _found):
            may_show = any(defect.rule in (None, name) for defect in gone)
            if not self._validate(name, settings, excused=True) and may_show:
                if self._key(name, settings) not in _found:
                    self._run(name, self._lab(tenant_harness, settings))
                found = _found[self._key(name, settings)]
                gone = [d for d in gone if not any(covers(d, f, name) for f in found)]
        findings = [
            Finding(
                "suite/defect-gone",
                f"no rule finds {describe(defect)} any more",
                likely="remove it from known_defects",
            )
            for defect in gone
        ]
        raise_unless_held([Verdict("known defects", tuple(findings))], settings.rerun)

    def _key(self, name: str, settings: Settings) -> tuple[type, str, Settings]:
        return type(self), name, dataclasses.replace(settings, rerun="")

    def _lacking(self, name: str, settings: Settings) -> dict[str, str]:
        """The parts that a rule needs and the adapter does not have, each with what to add."""
        adapter = getattr(self, "adapter", None)
        needs = [n for n in self.needs if n != "effects" or not self._uses_writes(settings)]
        needs += getattr(self, name).rule.needs
        return unmet(adapter, needs) if isinstance(adapter, Adapter) else {}

    def _uses_writes(self, settings: Settings) -> bool:
        """Whether observed writes stand in for `effects`. A reason to skip those still holds."""
        return settings.observe and "effects" not in (self.skip or ())

    def _excuse(self, name: str, settings: Settings) -> str | None:
        """The reason given for this test, or for a part of the adapter that it lacks."""
        lacking = self._lacking(name, settings)
        given = next((self.skip[key] for key in (name, *lacking) if key in self.skip), None)
        if given is None and [*lacking] == ["effects"] and self._uses_writes(settings):
            return "only effects() can say which writes are undone by which"
        return given

    def _validate(
        self, name: str, settings: Settings, *, excused: bool = False
    ) -> Mapping[str, str]:
        """Raise with every problem of the adapter and the suite, or give the excused parts."""
        if not hasattr(self, "adapter"):
            raise UsageError(
                f"{type(self).__name__} needs `adapter = YourAdapter()`, or a fixture `adapter`"
            )
        lacking = self._lacking(name, settings)
        problems = [
            f"{name} needs {what}; or give a reason: skip = {{{part!r}: '…'}}"
            for part, what in lacking.items()
            if not excused
        ]
        validate(self.adapter, [*problems, *self._own_problems()])
        return lacking

    def _own_problems(self) -> Iterator[str]:
        own = (need for name in self.rule_names() for need in getattr(self, name).rule.needs)
        known = [*self.rule_names(), *NEEDS, *self.needs, *own]
        if not self.cases or not all(isinstance(case, Mapping) for case in self.cases):
            yield "`cases` must list the options of at least one case, such as [{}]"
        if not isinstance(self.skip, Mapping):
            yield "`skip` must map test names, or parts of the adapter, to reasons"
            return
        for key, reason in self.skip.items():
            if key not in known:
                yield f"`skip` names {key!r}, which is no test or part.{did_you_mean(key, known)}"
            if not isinstance(reason, str) or not reason.strip():
                yield f"`skip` needs a reason for {key!r}"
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


def _is_fixture(attribute: object) -> bool:
    """pytest 8.4 made fixtures objects. Before it, they were marked functions."""
    return inspect.isfunction(attribute) or type(attribute).__module__.startswith("_pytest.")
