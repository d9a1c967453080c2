"""The one table of topics, and the questions that span them."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Sequence
from typing import Any

from tenantkit.checks.budget.topic import BUDGET
from tenantkit.checks.concurrency.topic import CONCURRENCY
from tenantkit.checks.isolation.topic import ISOLATION
from tenantkit.checks.offboarding.topic import OFFBOARDING
from tenantkit.checks.owners import involves_tenants
from tenantkit.checks.rates.topic import RATE
from tenantkit.checks.recovery.topic import RECOVERY
from tenantkit.checks.residency.topic import RESIDENCY
from tenantkit.checks.review.topic import REVIEW
from tenantkit.checks.suspension.topic import SUSPENSION
from tenantkit.checks.topic import Check, Ending, Part
from tenantkit.model.errors import UsageError
from tenantkit.model.policy import Policy
from tenantkit.model.trace import CaseRecord, Trace
from tenantkit.model.verdict import Verdict, violations_of

TOPICS = {
    topic.name: topic
    for topic in (
        ISOLATION,
        RESIDENCY,
        BUDGET,
        REVIEW,
        CONCURRENCY,
        RATE,
        RECOVERY,
        SUSPENSION,
        OFFBOARDING,
    )
}


def named_checks() -> dict[str, Check]:
    """The checks that a test or a rule may ask for by name."""
    return {name: topic.check for name, topic in TOPICS.items() if topic.check}


def default_checks(policy: Policy) -> list[str]:
    """The names of those that judge a scenario which asks for none."""
    return [name for name, topic in TOPICS.items() if topic.applies(policy)]


def needs_checkpoint(checks: Collection[object]) -> bool:
    """Whether any of these reads the platform's counters at the end of a scenario."""
    return any(topic.needs_checkpoint for name, topic in TOPICS.items() if name in checks)


def parts() -> list[Part[Any]]:
    """The attributes in which an adapter describes the topics."""
    return [topic.part for topic in TOPICS.values() if topic.part]


def endings() -> dict[str, Ending]:
    """By the label that a case gets."""
    return {label: one for topic in TOPICS.values() for label, one in topic.endings.items()}


def has_failed(case: CaseRecord) -> bool:
    """Whether the case failed for a reason other than a limit that rightly stopped it."""
    is_stopped = any(one.is_limit for label, one in endings().items() if label in case.labels)
    ended_badly = case.status not in ("completed", "running") or "failed" in case.labels
    return ended_badly and not is_stopped


def tenancy_checks(trace: Trace, policy: Policy) -> list[str]:
    """The default checks, if the scenario has any tenants to judge."""
    if not involves_tenants(trace, policy):
        return []
    return default_checks(policy)


def validate_checks(checks: Sequence[str | Check]) -> None:
    """Refuse a misspelt check, which would otherwise check nothing."""
    __tracebackhide__ = True
    for check in [None] if isinstance(checks, str) else checks:
        if not callable(check) and check not in (*named_checks(), "replay"):
            raise UsageError(
                f"`checks` is a list of functions or of {', '.join(named_checks())} and replay, "
                f"not {check or checks!r}"
            )
        if inspect.iscoroutinefunction(check):
            raise UsageError(f"the check {check.__name__} must be a plain function, not async")


def causes_in(
    trace: Trace, policy: Policy, checks: Sequence[str | Check] | None = None
) -> list[Verdict]:
    """The violations in a scenario that ended early. They often explain its hang or error."""
    names = (name for name in tenancy_checks(trace, policy) if checks is None or name in checks)
    verdicts = (named_checks()[name](trace, policy) for name in names)
    return [violations_of(verdict) for verdict in verdicts if verdict.status == "violated"]
