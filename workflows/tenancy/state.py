"""What the tenancy workflows carry across continue-as-new.

Idempotency keys are part of it, because Temporal deduplicates updates only within one run.
"""

from dataclasses import dataclass, field

from workflows.tenancy.cap import ConcurrencyCap
from workflows.tenancy.finished import FinishedKeys
from workflows.tenancy.ledger import BudgetLedger
from workflows.tenancy.messages import PendingReview
from workflows.tenancy.rate import RateLimit


@dataclass
class LimitsState:
    tenant_id: str
    operations_per_run: int
    reclaim_seconds: float
    cap: ConcurrencyCap = field(default_factory=ConcurrencyCap)
    ledger: BudgetLedger = field(default_factory=BudgetLedger)
    rate: RateLimit = field(default_factory=RateLimit)
    returned: FinishedKeys = field(default_factory=FinishedKeys)
    next_roll_call: float | None = None


@dataclass
class PoolState:
    tenant_id: str | None
    """The owner of a dedicated pool, or None for a region's shared pool."""
    pool_id: str
    operations_per_run: int
    pending: list[PendingReview] = field(default_factory=list)
    closed: FinishedKeys = field(default_factory=FinishedKeys)
