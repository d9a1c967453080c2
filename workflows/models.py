"""What a loan takes and returns, and what it exchanges with its steps."""

from dataclasses import dataclass, field
from typing import Literal

Outcome = Literal["approved", "denied", "expired", "budget_exhausted"]
Stage = Literal[
    "queued", "screening", "opening_review", "in_review", "escalated", "deciding", "closed"
]


@dataclass(frozen=True)
class Applicant:
    name: str
    tax_id: str
    annual_income: int
    employer: str


@dataclass(frozen=True)
class LoanApplication:
    tenant_id: str
    application_id: str
    applicant: Applicant
    amount: int
    # Runs that began before this field existed still decode, because it has a default.
    term_months: int = 36


@dataclass(frozen=True)
class LoanTerms:
    """The tenant's settings at submission. A run keeps them, so its replay never changes."""

    region: str
    reviewer_pool_id: str
    review_deadline_seconds: float
    review_expiry_seconds: float


@dataclass(frozen=True)
class LoanResult:
    outcome: Outcome
    reason: str
    dropped_steps: list[str] = field(default_factory=list)
    """Optional steps that the budget did not cover."""
    failed_steps: list[str] = field(default_factory=list)
    """Steps that failed permanently without changing the outcome."""

    @property
    def approved(self) -> bool:
        return self.outcome == "approved"


@dataclass(frozen=True)
class LoanStatus:
    stage: Stage
    result: LoanResult | None = None


@dataclass(frozen=True)
class Identity:
    verified: bool = True


@dataclass(frozen=True)
class CreditReport:
    score: int
    applicant_name: str = ""
    employment_consistent: bool = True


@dataclass(frozen=True)
class Sanctions:
    listed: bool = False


@dataclass(frozen=True)
class Employment:
    confirmed: bool = True


@dataclass(frozen=True)
class ComplianceRequest:
    tenant_id: str
    application: LoanApplication
    credit_score: int
    employment_confirmed: bool


@dataclass(frozen=True)
class Compliance:
    flag: Literal["pass", "review", "fail"]
    reason: str = ""
    endpoint: str = ""


@dataclass(frozen=True)
class InsuranceQuote:
    monthly_premium: int


@dataclass(frozen=True)
class ReviewTicket:
    """Ids only, because a shared pool's history holds the tickets of many tenants."""

    tenant_id: str
    application_id: str
    reviewer_pool_id: str


@dataclass(frozen=True)
class ReviewDecision:
    tenant_id: str
    pool_id: str
    reviewer_id: str
    approved: bool
    note: str = ""


@dataclass(frozen=True)
class Funds:
    tenant_id: str
    application_id: str
    amount: int


@dataclass(frozen=True)
class Decision:
    tenant_id: str
    application_id: str
    outcome: Outcome
    reason: str


@dataclass(frozen=True)
class Notification:
    tenant_id: str
    application_id: str
    applicant_name: str
    outcome: Outcome
    insurance_premium: int | None = None


@dataclass
class LoanState:
    """What a run has learnt so far."""

    stage: Stage = "queued"
    reviewer_pool_id: str | None = None
    """Written on the review path."""
    denial_reason: str | None = None
    """Written on every path that declines the loan."""
    review_is_open: bool = False
    review_decision: ReviewDecision | None = None
    dropped_steps: list[str] = field(default_factory=list)
    result: LoanResult | None = None
