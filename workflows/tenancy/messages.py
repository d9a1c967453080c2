"""What loans and the tenancy workflows say to each other. Times are Unix times on the server."""

from dataclasses import dataclass, field

REFUSAL = "TenancyRefusal"
"""The failure type of an update that no retry can make succeed."""


@dataclass(frozen=True)
class Permit:
    """One loan's turn under the tenant's cap. A reviewed loan takes a second turn."""

    tenant_id: str
    application_id: str
    turn: int

    @property
    def key(self) -> str:
        return f"{self.application_id}#{self.turn}"


@dataclass(frozen=True)
class PermitSteps:
    """Paid steps, named in a request to reserve them or a report that they completed."""

    tenant_id: str
    permit: Permit
    steps: list[str]


@dataclass(frozen=True)
class Retry:
    """A later attempt of a paid step."""

    tenant_id: str
    call: str
    attempt: int


@dataclass(frozen=True)
class PermitHolders:
    tenant_id: str
    permits: list[Permit]


@dataclass(frozen=True)
class Limits:
    """Sent with every request, so that a changed limit applies from the next one."""

    budget: int
    max_concurrent_loans: int
    calls_per_minute: int


@dataclass(frozen=True)
class Admission:
    place_in_line: int = 0
    """Zero if the loan has its permit. Otherwise a signal will bring it."""


@dataclass(frozen=True)
class Allowance:
    granted: bool = True
    not_before: dict[str, float] = field(default_factory=dict)
    """When each step may call out, for steps that the rate limit holds back."""


@dataclass(frozen=True)
class PendingReview:
    tenant_id: str
    application_id: str
    escalated: bool = False
