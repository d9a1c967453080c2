"""The checks that run as a scenario ends."""

from __future__ import annotations

from collections.abc import Sequence

from tenantkit.checks.declarations import always_raising, check_declarations
from tenantkit.checks.registry import named_checks, tenancy_checks
from tenantkit.checks.topic import Check
from tenantkit.model.errors import UsageError, did_you_mean
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.runtime.exit_replay import REPLAYED, replay
from tenantkit.runtime.hangs.blocked_loop import interrupting_blocked_loop
from tenantkit.runtime.production import production_verdicts
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.familiar import FamiliarRuns
from tenantkit.runtime.user_lines import in_users_terms

__tracebackhide__ = True


async def judge(
    scenario: Scenario,
    trace: Trace,
    checks: Sequence[str | Check] | None,
    familiar: FamiliarRuns | None = None,
) -> list[Verdict]:
    """One verdict a check. With none named, those that have something to judge here.

    Production's limits hold whatever is named.
    """
    production = production_verdicts(scenario.state, trace)
    verdicts = []
    if checks is None:
        verdicts = await _judge_by_default(scenario, trace, familiar)
    for check in checks or ():
        if check == "replay":
            verdicts.append(await replay(scenario, trace, familiar))
        elif isinstance(check, str):
            verdicts.append(_named_check(check, trace, scenario.policy))
        else:
            verdicts.append(_own_check(scenario, trace, check))
    return in_users_terms(scenario.state, trace, verdicts + production)


def unused_setup(scenario: Scenario) -> Verdict:
    """Stubs, faults and callbacks that the test set up for nothing."""
    context, known = scenario.context, scenario.step_names()
    findings = [
        Finding(
            "stub/unused",
            f"the stub of {rule.name}{f' for {rule.tenant}' if rule.tenant else ''} was never "
            f"called.{did_you_mean(rule.name, known) if rule.name not in known else ''}",
            location=rule.location,
        )
        for rule in context.stubs.rules
        if not rule.calls and not rule.is_optional and rule.expected is None
    ]
    findings += [
        Finding(
            "stub/wrong-count",
            f"the stub of {rule.name} expects {rule.expected} calls, and got {rule.calls}",
            location=rule.location,
        )
        for rule in context.stubs.rules
        if rule.expected not in (None, rule.calls)
    ]
    findings += [
        Finding(
            "stub/unused",
            f"no workflow asked workflow.patched({patch!r}), which `unpatched` names",
            likely="the id is misspelt, or the run took another path",
        )
        for patch, was_asked in context.unpatched.items()
        if not was_asked
    ]
    findings += [
        Finding("fault/never-fired", f"{fault!r} never fired", severity="inconclusive")
        for fault in context.unfired_faults()
    ]
    if scenario.driver.unfired:
        message = f"time never reached {scenario.driver.unfired} of the callbacks given to kit.at"
        findings.append(Finding("clock/callback-never-ran", message, severity="inconclusive"))
    return Verdict("scenario", tuple(findings))


async def _judge_by_default(
    scenario: Scenario, trace: Trace, familiar: FamiliarRuns | None
) -> list[Verdict]:
    policy = scenario.policy
    verdicts = [_named_check(name, trace, policy) for name in tenancy_checks(trace, policy)]
    replayed = await replay(scenario, trace, familiar)
    is_empty = any(finding.code == REPLAYED.code for finding in replayed.findings)
    return verdicts if is_empty else [*verdicts, replayed]


def _named_check(name: str, trace: Trace, policy: Policy) -> Verdict:
    for message in always_raising([trace], policy, name):
        raise UsageError(message)
    declared = check_declarations([trace], policy, name)
    return Verdict.merged(name, [named_checks()[name](trace, policy), declared])


def _own_check(scenario: Scenario, trace: Trace, check: Check) -> Verdict:
    name = getattr(check, "__name__", repr(check))
    likely = f"the check {name} waits or loops: judge the trace, and nothing outside it"
    with interrupting_blocked_loop(scenario.state, likely):
        verdict: object = check(trace, scenario.policy.with_regions(trace.queues))
    if not isinstance(verdict, Verdict):
        raise UsageError(f"the check {name} must return a tenantkit.Verdict, not {verdict!r}")
    return verdict
