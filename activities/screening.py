"""The paid steps: calls to outside services. Each only reads, or has an idempotency key."""

from temporalio import activity

from activities.directory import TenantDirectory, TenantSettings
from activities.logs import log_step
from activities.services import Services
from activities.validation import require, validate_application
from workflows.models import (
    Compliance,
    ComplianceRequest,
    CreditReport,
    Employment,
    Identity,
    InsuranceQuote,
    LoanApplication,
    Sanctions,
)


class ScreeningActivities:
    def __init__(self, directory: TenantDirectory, services: Services) -> None:
        self._directory = directory
        self._services = services

    @activity.defn
    async def verify_identity(self, application: LoanApplication) -> Identity:
        self._begin("verify_identity", application)
        bureau = self._services.bureau
        return Identity(await bureau.verify_identity(application.tenant_id, application.applicant))

    @activity.defn
    async def pull_credit(self, application: LoanApplication) -> CreditReport:
        self._begin("pull_credit", application)
        bureau = self._services.bureau
        return await bureau.credit_report(application.tenant_id, application.applicant)

    @activity.defn
    async def screen_sanctions(self, application: LoanApplication) -> Sanctions:
        self._begin("screen_sanctions", application)
        return Sanctions(await self._services.sanctions.is_listed(application.applicant))

    @activity.defn
    async def verify_employment(self, application: LoanApplication) -> Employment:
        self._begin("verify_employment", application)
        bureau = self._services.bureau
        confirmed = await bureau.verify_employment(application.tenant_id, application.applicant)
        return Employment(confirmed)

    @activity.defn
    async def compliance_check(self, request: ComplianceRequest) -> Compliance:
        require(request.tenant_id == request.application.tenant_id, "tenant_id does not match")
        tenant = self._begin("compliance_check", request.application)
        compliance = await self._services.models.assess(tenant.region, request)
        await self._services.webhooks.send(request.application, "assessed")
        return compliance

    @activity.defn
    async def quote_insurance(self, application: LoanApplication) -> InsuranceQuote:
        self._begin("quote_insurance", application)
        insurer = self._services.insurer
        premium = await insurer.monthly_premium(application.amount, application.term_months)
        return InsuranceQuote(premium)

    def _begin(self, step: str, application: LoanApplication) -> TenantSettings:
        tenant = self._directory.get(application.tenant_id)
        validate_application(application)
        log_step(step, application.tenant_id, application.application_id)
        return tenant
