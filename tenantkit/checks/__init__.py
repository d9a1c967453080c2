"""The built-in checks, and the types of the trace that they judge.

A check is a pure function from a trace and a policy to a verdict.
"""

from tenantkit.checks.budget.check import check_budget
from tenantkit.checks.concurrency.check import check_concurrency
from tenantkit.checks.fairness import check_fairness_keys
from tenantkit.checks.isolation.check import check_isolation
from tenantkit.checks.rates.check import check_rate_limits
from tenantkit.checks.residency.check import check_residency
from tenantkit.checks.review.check import check_reviews
from tenantkit.model.history import Event, Run, Value
from tenantkit.model.outside import OutsideCall
from tenantkit.model.trace import CaseRecord, Checkpoint, DecisionRecord, FaultRecord, Message

__all__ = [
    "CaseRecord",
    "Checkpoint",
    "DecisionRecord",
    "Event",
    "FaultRecord",
    "Message",
    "OutsideCall",
    "Run",
    "Value",
    "check_budget",
    "check_concurrency",
    "check_fairness_keys",
    "check_isolation",
    "check_rate_limits",
    "check_residency",
    "check_reviews",
]
