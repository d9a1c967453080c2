"""A loan's test as a team would write it, with the SDK alone. Run it with --tenantkit-disturb."""

from contextlib import AsyncExitStack, closing

from temporalio.testing import WorkflowEnvironment

from activities.api import LoanApi
from activities.directory import PlatformSettings, TenantDirectory, TenantSettings
from activities.services import Services
from activities.worker import build_workers
from workflows.models import Applicant, LoanApplication


async def test_a_small_loan_is_approved(tmp_path):
    acme = TenantSettings("acme", "eu", "standard", 1000, 2, 600)
    directory = TenantDirectory([acme], PlatformSettings())
    services = Services.local(tmp_path / "loans.sqlite3", {})
    applicant = Applicant(name="Ada", tax_id="123-45-6789", annual_income=60_000, employer="Acme")
    async with AsyncExitStack() as stack:
        stack.enter_context(closing(services.store))
        env = await stack.enter_async_context(await WorkflowEnvironment.start_time_skipping())
        for worker in build_workers(env.client, directory, services):
            await stack.enter_async_context(worker)

        application = LoanApplication("acme", "loan-1", applicant, 10_000)
        loan = await LoanApi(env.client, directory).submit("acme", application)

        assert (await loan.result()).approved
