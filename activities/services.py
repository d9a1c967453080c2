"""What the activities need from the outside world."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from activities.http_services import HttpModels, Webhooks
from activities.local_endpoints import local_endpoint
from activities.local_services import LocalBureau, LocalInsurer, LocalSanctions
from activities.store import LoanStore
from workflows.models import Applicant, Compliance, ComplianceRequest, CreditReport
from workflows.routing import REGIONS


class Bureau(Protocol):
    async def verify_identity(self, tenant_id: str, applicant: Applicant) -> bool: ...
    async def credit_report(self, tenant_id: str, applicant: Applicant) -> CreditReport: ...
    async def verify_employment(self, tenant_id: str, applicant: Applicant) -> bool: ...


class SanctionsList(Protocol):
    async def is_listed(self, applicant: Applicant) -> bool: ...


class ModelService(Protocol):
    async def assess(self, region: str, request: ComplianceRequest) -> Compliance: ...


class Insurer(Protocol):
    async def monthly_premium(self, amount: int, term_months: int) -> int: ...


@dataclass
class Services:
    store: LoanStore
    bureau: Bureau
    sanctions: SanctionsList
    models: ModelService
    insurer: Insurer
    webhooks: Webhooks

    @classmethod
    def local(cls, database: Path | str, webhooks: Mapping[str, str] | None = None) -> Self:
        models = HttpModels({region: local_endpoint(region) for region in REGIONS})
        hooks = Webhooks(webhooks or {})
        return cls(
            LoanStore(database), LocalBureau(), LocalSanctions(), models, LocalInsurer(), hooks
        )
