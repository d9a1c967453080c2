"""Small deterministic services that stand where a deployment would call its vendors."""

from collections import Counter

from workflows.models import Applicant, CreditReport


class LocalBureau:
    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        """Requests for a credit report, by tenant."""
        self.lookups: Counter[str] = Counter()
        """Those that the cache could not answer."""
        self._reports: dict[object, CreditReport] = {}

    async def verify_identity(self, tenant_id: str, applicant: Applicant) -> bool:
        return not applicant.tax_id.startswith("000-00")

    async def credit_report(self, tenant_id: str, applicant: Applicant) -> CreditReport:
        self.calls[tenant_id] += 1
        cache_key = (tenant_id, applicant.tax_id)
        if cache_key not in self._reports:
            self.lookups[tenant_id] += 1
            self._reports[cache_key] = CreditReport(
                score=min(850, 550 + applicant.annual_income // 500),
                applicant_name=applicant.name,
                employment_consistent=applicant.employer not in ("", "self-employed"),
            )
        return self._reports[cache_key]

    async def verify_employment(self, tenant_id: str, applicant: Applicant) -> bool:
        return bool(applicant.employer)


class LocalSanctions:
    def __init__(self, names: tuple[str, ...] = ("Ernst Blofeld",)) -> None:
        self._names = {name.casefold() for name in names}

    async def is_listed(self, applicant: Applicant) -> bool:
        return applicant.name.casefold() in self._names


class LocalInsurer:
    async def monthly_premium(self, amount: int, term_months: int) -> int:
        return max(1, amount // (50 * term_months))
