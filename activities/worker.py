"""The platform's workers. Run them with `python -m activities.worker`."""

import argparse
import asyncio
import logging
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker

from activities.directory import TenantDirectory
from activities.errors import Refused
from activities.lending import LendingActivities
from activities.limits import LimitActivities
from activities.rates import RateLimitedRetries
from activities.reviews import ReviewActivities
from activities.screening import ScreeningActivities
from activities.services import Services
from activities.tenancy_client import TenancyClient
from workflows.loan import LoanApproval
from workflows.routing import REGIONS, loan_queue, model_queue
from workflows.tenancy.limits import TenantLimits
from workflows.tenancy.pool import ReviewerPool

WORKFLOWS = (LoanApproval, TenantLimits, ReviewerPool)


def build_workers(
    client: Client,
    directory: TenantDirectory,
    services: Services,
    *,
    regions: Sequence[str] = REGIONS,
    **worker_options: Any,
) -> list[Worker]:
    """Two workers a region: one for loans, and one beside the region's model endpoint."""
    screening = ScreeningActivities(directory, services)
    lending = LendingActivities(directory, services.store)
    limits = LimitActivities(client, directory)
    reviews = ReviewActivities(client, directory)
    loan_activities: list[Any] = [
        screening.verify_identity,
        screening.pull_credit,
        screening.screen_sanctions,
        screening.verify_employment,
        screening.quote_insurance,
        reviews.human_review,
        reviews.escalate_review,
        reviews.close_review,
        lending.reserve_funds,
        lending.release_funds,
        lending.issue_decision,
        lending.notify,
        limits.acquire_permit,
        limits.reserve_budget,
        limits.release_permit,
        limits.confirm_permits,
    ]
    retries = RateLimitedRetries(TenancyClient(client, directory), directory)
    worker_options["interceptors"] = [*worker_options.get("interceptors", ()), retries]
    workers = []
    for region in regions:
        workers += [
            Worker(
                client,
                task_queue=loan_queue(region),
                workflows=WORKFLOWS,
                activities=loan_activities,
                **worker_options,
            ),
            Worker(
                client,
                task_queue=model_queue(region),
                activities=[screening.compliance_check],
                **worker_options,
            ),
        ]
    return workers


async def serve(directory: TenantDirectory, database: Path, regions: Sequence[str]) -> None:
    """Work until interrupted, on the server that TEMPORAL_ADDRESS or a Temporal profile names."""
    connection = ClientConfig.load_client_connect_config()
    connection.setdefault("target_host", "localhost:7233")
    client = await Client.connect(**connection)
    stop = asyncio.Event()
    with suppress(NotImplementedError):  # Windows has no signal handlers; Ctrl-C still works.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    services = Services.local(database)
    async with AsyncExitStack() as stack:
        stack.enter_context(closing(services.store))
        for worker in build_workers(client, directory, services, regions=regions):
            await stack.enter_async_context(worker)
        logging.getLogger("loans").info("serving %s", ", ".join(regions))
        await stop.wait()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m activities.worker")
    parser.add_argument("--tenants", type=Path, required=True, help="TOML file of tenants")
    parser.add_argument("--database", type=Path, required=True, help="SQLite file, made if absent")
    parser.add_argument(
        "--region", action="append", choices=REGIONS, help="a region to serve (default: all)"
    )
    arguments = parser.parse_args()
    try:
        directory = TenantDirectory.from_toml(arguments.tenants)
    except (OSError, ValueError, Refused) as error:
        parser.error(f"{arguments.tenants}: {error}")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    with suppress(KeyboardInterrupt):
        asyncio.run(serve(directory, arguments.database, arguments.region or REGIONS))


if __name__ == "__main__":
    main()
