"""Refusals. No retry can fix them, so Temporal is told not to try."""

from temporalio.exceptions import ApplicationError


class Refused(ApplicationError):
    def __init__(self, message: str) -> None:
        super().__init__(message, type=type(self).__name__, non_retryable=True)


class InvalidInput(Refused):
    """A request or a setting is malformed."""


class UnknownTenant(Refused):
    """The directory has no such tenant."""


class UnknownRegion(Refused):
    """The platform does not run in the tenant's region."""


class LoanNotFound(Refused):
    """The calling tenant has no such loan, whether or not another tenant does."""


class DecisionRefused(Refused):
    """The loan did not accept a reviewer's decision."""
