"""Input checks. Messages name the field and never its value, since failures are widely read."""

import re

from activities.errors import InvalidInput
from workflows.models import LoanApplication

# No slash, which separates the parts of workflow ids and idempotency keys.
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidInput(problem)


def require_id(value: str, name: str) -> None:
    require(_ID.fullmatch(value), f"{name} must be 1 to 100 letters, digits, '.', '_' or '-'")


def validate_application(application: LoanApplication) -> None:
    require_id(application.application_id, "application_id")
    require(application.amount > 0, "amount must be positive")
    require(application.term_months > 0, "term_months must be positive")
    require(application.applicant.name.strip(), "applicant.name is empty")
    require(application.applicant.tax_id.strip(), "applicant.tax_id is empty")
    require(application.applicant.annual_income >= 0, "applicant.annual_income is negative")
