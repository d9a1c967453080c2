"""A testing toolkit for multi-tenant Temporal workflows.

Names are imported on first use, because pytest loads this package in every run.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tenantkit.adapter import (
        Adapter,
        Budget,
        Case,
        Concurrency,
        Decision,
        RateLimit,
        Recovery,
        Reviews,
        Size,
        Suspension,
        policy_of,
    )
    from tenantkit.checks.evidence import Evidence
    from tenantkit.config.settings import ServerLimits, Settings
    from tenantkit.model.errors import (
        CheckFailed,
        Inconclusive,
        NeedsTimeSkipping,
        ServerError,
        Stuck,
        TenantkitError,
        UsageError,
    )
    from tenantkit.model.fault import Fault
    from tenantkit.model.locator import Envelope
    from tenantkit.model.outside import Destination, Sealing
    from tenantkit.model.policy import Policy
    from tenantkit.model.store import load_trace, save_trace
    from tenantkit.model.tenant import Tenant
    from tenantkit.model.trace import Call, Effect, Trace
    from tenantkit.model.verdict import Finding, Place, Verdict
    from tenantkit.report.otel import send_spans
    from tenantkit.runtime.handle import CaseHandle
    from tenantkit.runtime.harness import Harness
    from tenantkit.runtime.workers.stubs import Stub
    from tenantkit.suites.budget.suite import BudgetSuite
    from tenantkit.suites.concurrency.suite import ConcurrencySuite
    from tenantkit.suites.engine.context import RuleContext
    from tenantkit.suites.engine.defects import KnownDefect
    from tenantkit.suites.engine.suite import Suite, rule
    from tenantkit.suites.explorer.choices import Choice
    from tenantkit.suites.explorer.suite import ExplorerSuite
    from tenantkit.suites.fairness import FairnessSuite
    from tenantkit.suites.isolation.suite import IsolationSuite
    from tenantkit.suites.messages.suite import MessageSuite
    from tenantkit.suites.rates import RateLimitSuite
    from tenantkit.suites.recovery.chaos import ChaosSuite
    from tenantkit.suites.recovery.suite import RecoverySuite
    from tenantkit.suites.replay import ReplaySuite
    from tenantkit.suites.residency.suite import ResidencySuite
    from tenantkit.suites.review.suite import ReviewSuite
    from tenantkit.suites.suspension import SuspensionSuite

__all__ = [
    "Adapter",
    "Budget",
    "BudgetSuite",
    "Call",
    "Case",
    "CaseHandle",
    "ChaosSuite",
    "CheckFailed",
    "Choice",
    "Concurrency",
    "ConcurrencySuite",
    "Decision",
    "Destination",
    "Effect",
    "Envelope",
    "Evidence",
    "ExplorerSuite",
    "FairnessSuite",
    "Fault",
    "Finding",
    "Harness",
    "Inconclusive",
    "IsolationSuite",
    "KnownDefect",
    "MessageSuite",
    "NeedsTimeSkipping",
    "Place",
    "Policy",
    "RateLimit",
    "RateLimitSuite",
    "Recovery",
    "RecoverySuite",
    "ReplaySuite",
    "ResidencySuite",
    "ReviewSuite",
    "Reviews",
    "RuleContext",
    "Sealing",
    "ServerError",
    "ServerLimits",
    "Settings",
    "Size",
    "Stub",
    "Stuck",
    "Suite",
    "Suspension",
    "SuspensionSuite",
    "Tenant",
    "TenantkitError",
    "Trace",
    "UsageError",
    "Verdict",
    "load_trace",
    "policy_of",
    "rule",
    "save_trace",
    "send_spans",
]

NOT_CHECKED = "tenantkit-not-checked"
"""Internal: the user property under which a test says what it left unchecked."""

_HOMES = {
    "adapter": (
        "Adapter",
        "Budget",
        "Case",
        "Concurrency",
        "Decision",
        "RateLimit",
        "Recovery",
        "Reviews",
        "Size",
        "Suspension",
        "policy_of",
    ),
    "model.errors": (
        "CheckFailed",
        "Inconclusive",
        "NeedsTimeSkipping",
        "ServerError",
        "Stuck",
        "TenantkitError",
        "UsageError",
    ),
    "model.fault": ("Fault",),
    "model.locator": ("Envelope",),
    "model.outside": ("Destination", "Sealing"),
    "model.policy": ("Policy",),
    "model.store": ("load_trace", "save_trace"),
    "model.tenant": ("Tenant",),
    "model.trace": ("Call", "Effect", "Trace"),
    "model.verdict": ("Finding", "Place", "Verdict"),
    "report.otel": ("send_spans",),
    "runtime.handle": ("CaseHandle",),
    "runtime.harness": ("Harness",),
    "config.settings": ("ServerLimits", "Settings"),
    "runtime.workers.stubs": ("Stub",),
    "checks.evidence": ("Evidence",),
    "suites.engine.suite": ("Suite", "rule"),
    "suites.engine.context": ("RuleContext",),
    "suites.fairness": ("FairnessSuite",),
    "suites.messages.suite": ("MessageSuite",),
    "suites.rates": ("RateLimitSuite",),
    "suites.suspension": ("SuspensionSuite",),
    "suites.engine.defects": ("KnownDefect",),
    "suites.budget.suite": ("BudgetSuite",),
    "suites.recovery.chaos": ("ChaosSuite",),
    "suites.explorer.choices": ("Choice",),
    "suites.explorer.suite": ("ExplorerSuite",),
    "suites.concurrency.suite": ("ConcurrencySuite",),
    "suites.isolation.suite": ("IsolationSuite",),
    "suites.recovery.suite": ("RecoverySuite",),
    "suites.replay": ("ReplaySuite",),
    "suites.residency.suite": ("ResidencySuite",),
    "suites.review.suite": ("ReviewSuite",),
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOME_OF)
