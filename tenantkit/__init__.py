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
    from tenantkit.settings import ServerLimits, Settings
    from tenantkit.suites.base import Suite, rule
    from tenantkit.suites.budget import BudgetSuite
    from tenantkit.suites.chaos import ChaosSuite
    from tenantkit.suites.choices import Choice
    from tenantkit.suites.concurrency import ConcurrencySuite
    from tenantkit.suites.context import RuleContext
    from tenantkit.suites.defects import KnownDefect
    from tenantkit.suites.explorer import ExplorerSuite
    from tenantkit.suites.fairness import FairnessSuite
    from tenantkit.suites.isolation import IsolationSuite
    from tenantkit.suites.messages import MessageSuite
    from tenantkit.suites.rates import RateLimitSuite
    from tenantkit.suites.recovery import RecoverySuite
    from tenantkit.suites.replay import ReplaySuite
    from tenantkit.suites.residency import ResidencySuite
    from tenantkit.suites.review import ReviewSuite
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
    "settings": ("ServerLimits", "Settings"),
    "runtime.workers.stubs": ("Stub",),
    "checks.evidence": ("Evidence",),
    "suites.base": ("Suite", "rule"),
    "suites.context": ("RuleContext",),
    "suites.fairness": ("FairnessSuite",),
    "suites.messages": ("MessageSuite",),
    "suites.rates": ("RateLimitSuite",),
    "suites.suspension": ("SuspensionSuite",),
    "suites.defects": ("KnownDefect",),
    "suites.budget": ("BudgetSuite",),
    "suites.chaos": ("ChaosSuite",),
    "suites.choices": ("Choice",),
    "suites.explorer": ("ExplorerSuite",),
    "suites.concurrency": ("ConcurrencySuite",),
    "suites.isolation": ("IsolationSuite",),
    "suites.recovery": ("RecoverySuite",),
    "suites.replay": ("ReplaySuite",),
    "suites.residency": ("ResidencySuite",),
    "suites.review": ("ReviewSuite",),
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOME_OF)
