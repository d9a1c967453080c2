"""The loan platform's adapter: all that tenantkit knows about it."""

from contextlib import closing
from dataclasses import replace
from datetime import timedelta

from activities.api import LoanApi
from activities.directory import PlatformSettings, TenantDirectory, TenantSettings
from activities.local_endpoints import local_endpoint
from activities.offboarding import delete_tenant
from activities.services import Services
from activities.worker import build_workers
from tenantkit import (
    Adapter,
    Budget,
    Concurrency,
    Destination,
    Effect,
    Offboarding,
    RateLimit,
    Recovery,
    Reviews,
    Tenant,
)
from workflows.models import Applicant, LoanApplication, ReviewDecision
from workflows.prices import PRICES
from workflows.routing import REGIONS

INCOME = 80_000
UNDOES = {"release": "reservation", "withdrawal": "decision"}


def lender(name, region, tier, pool, *, budget, cap):
    limits = {"budget": budget, "max_concurrent": cap, "rate_limit": 600}
    return Tenant(name, region=region, tier=tier, pool=pool, **limits)


class LoanPlatform(Adapter):
    tenants = [
        lender("acme", "eu", "enterprise", "acme-dedicated", budget=1000, cap=2),
        lender("globex", "us", "standard", "shared-us", budget=1000, cap=2),
        lender("initech", "us", "standard", "shared-us", budget=20, cap=1),
    ]
    tenant_of = ["input:0.tenant_id", "column:tenant_id"]
    shared = ["ReviewerPool"]
    regions = {"eu": ["loans-eu", "models-eu"], "us": ["loans-us", "models-us"]}
    budget = Budget(costs=PRICES, stopped=lambda result: result.outcome == "budget_exhausted")
    concurrency = Concurrency(step="verify_identity", reclaim_after=timedelta(minutes=5))
    rate_limit = RateLimit(steps=list(PRICES))
    offboarding = Offboarding()
    recovery = Recovery(after_cancel=["notify"])  # An issued decision is final.

    def __init__(self, *, review_deadline=timedelta(hours=48), calls_per_minute=600):
        self.tenants = [replace(tenant, rate_limit=calls_per_minute) for tenant in self.tenants]
        # Few operations a run, so that tests see the tenancy workflows continue as new.
        self.settings = PlatformSettings(
            review_deadline, review_deadline * 3.5, operations_per_run=10
        )
        self.reviews = Reviews(
            opened="human_review",
            gated=["reserve_funds"],
            refused=[
                lambda call: call.name == "issue_decision" and call.args[0].outcome != "approved"
            ],
            deadline=review_deadline,
            escalation="escalate_review",
            expiry=review_deadline * 3.5,
        )

    def world(self, folder):
        self.directory = TenantDirectory(
            [
                TenantSettings(t.name, t.region, t.tier, t.budget, t.max_concurrent, t.rate_limit)
                for t in self.tenants
            ],
            self.settings,
        )
        served = [tenant for tenant in self.tenants if tenant.region in REGIONS]
        hooks = {t.name: f"{local_endpoint(t.region)}/hooks/{t.name}" for t in served}
        self.services = Services.local(folder / "loans.sqlite3", hooks)
        self.outside_destinations = [
            *(Destination(local_endpoint(region), region=region) for region in REGIONS),
            *(Destination(url, tenant=name) for name, url in hooks.items()),
            Destination("sqlite:///*/loans.sqlite3"),
        ]
        with closing(self.services.store):
            yield

    def workers(self, client):
        return build_workers(client, self.directory, self.services)

    def application(self, case):
        # Every tenant's applicant has the same tax id, as one person who applies to several would.
        applicant = Applicant(
            name=f"{case.fake.name()} {case.canary}",
            tax_id="123-45-6789",
            annual_income=INCOME,
            employer=case.options.get("employer") or case.fake.company(),
        )
        amount = case.options.get("amount", 2 * INCOME if case.options.get("review") else 10_000)
        return LoanApplication(case.tenant.name, case.key, applicant, amount)

    async def start(self, client, case):
        return await LoanApi(client, self.directory).submit(
            case.tenant.name, self.application(case)
        )

    def effects(self):
        for tenant in self.tenants:
            for row in self.services.store.records(tenant.name):
                yield Effect(
                    row.tenant_id,
                    f"{row.application_id}/{row.kind}",
                    reversible=row.kind in UNDOES.values(),
                    undoes=f"{row.application_id}/{UNDOES[row.kind]}"
                    if row.kind in UNDOES
                    else None,
                    data=row.detail,
                )

    def act_as(self, client, actor, case):
        api = LoanApi(client, self.directory)
        approval = ReviewDecision(actor.name, actor.pool, "reviewer-1", approved=True)
        return {
            "status": lambda: api.status(actor.name, case.key),
            "decide": lambda: api.decide(actor.name, case.key, approval),
            "cancel": lambda: api.cancel(actor.name, case.key),
        }

    async def decide(self, client, case, decision):
        sent = ReviewDecision(decision.tenant.name, decision.pool, "reviewer-1", decision.approve)
        await LoanApi(client, self.directory).decide(case.tenant.name, case.key, sent)

    async def pool_of(self, client, case):
        for pool in sorted({tenant.pool for tenant in self.tenants}):
            for review in await LoanApi(client, self.directory).pending_reviews(pool):
                if (review.tenant_id, review.application_id) == (case.tenant.name, case.key):
                    return pool
        return None

    async def spent(self, client, tenant):
        return await LoanApi(client, self.directory).spent(tenant.name)

    async def delete_tenant(self, client, tenant):
        await delete_tenant(client, self.directory, self.services.store, tenant.name)
