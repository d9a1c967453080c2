"""One loan as in production: a real server, real time, and the worker in a process of its own."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

import activities
from tests.loan.adapter import LoanPlatform
from tests.tools import require_tool
from workflows.loan import LoanApproval

pytestmark = pytest.mark.asyncio

PACKAGE = Path(activities.__file__).parent


class WorkersElsewhere(LoanPlatform):
    external_queues = ["loans-*", "models-*"]

    def world(self, folder):
        self.database = folder / "loans.sqlite3"
        yield from super().world(folder)

    def workers(self, client):
        return []


@contextmanager
def worker_process(address, database):
    # None of the developer's own Temporal settings may reach the worker.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TEMPORAL_")}
    environment |= {"TEMPORAL_ADDRESS": address, "TEMPORAL_CONFIG_FILE": os.devnull}
    command = [sys.executable, "-m", "activities.worker", "--database", database]
    command += ["--tenants", PACKAGE / "tenants.example.toml"]
    with subprocess.Popen(command, env=environment, cwd=PACKAGE.parent) as process:
        try:
            yield process
        finally:
            process.kill()


async def test_a_reviewed_loan_end_to_end(tenant_harness, tenantkit_settings, monkeypatch):
    monkeypatch.setenv("TENANTKIT_DEV_SERVER", require_tool("temporal", "temporalio-cli"))
    platform, settings = WorkersElsewhere(), replace(tenantkit_settings, server="dev")
    async with tenant_harness(platform, settings=settings, checks=["residency"]) as kit:
        address = kit.client().service_client.config.target_host
        with worker_process(address, platform.database):
            loan = await kit.start("acme", review=True)
            await kit.settle()
            assert await loan.query(LoanApproval.stage) == "in_review"
            assert await loan.pool() == "acme-dedicated"

            assert await loan.decide(approve=True) is None

            assert (await loan.result()).approved
            rows = platform.services.store.records("acme")
            assert [row.kind for row in rows] == ["reservation", "decision", "notification"]
