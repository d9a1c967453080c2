"""A simulated crash leaves what SIGKILL of a worker process leaves."""

import asyncio
import signal
import sys
from pathlib import Path

import pytest
from temporalio.worker import Worker

from tenantkit import Fault
from tests.runtime import payments
from tests.runtime.payments import Ledger, Payment


def outline(events):
    """Each event's type, with the attempt where an activity starts."""
    return [(e.event_type, e.activity_task_started_event_attributes.attempt) for e in events]


async def killed_for_real(client, path, dies):
    """The bare SDK, with no harness."""
    run = await client.start_workflow(Payment.run, id=dies, task_queue=dies)
    address = client.service_client.config.target_host
    process = await asyncio.create_subprocess_exec(
        *[sys.executable, "-m", payments.__name__, address, dies, path, dies],
        cwd=Path(__file__).parents[2],
    )
    try:
        assert await process.wait() == -signal.SIGKILL
    finally:
        if process.returncode is None:
            process.kill()
    ledger = Ledger(path)
    async with Worker(client, task_queue=dies, workflows=[Payment], activities=[ledger.book]):
        assert await run.result() == "paid"
    return outline((await run.fetch_history()).events), ledger.lines()


@pytest.mark.parametrize(("side", "payments_made"), [("before", 1), ("after", 2)])
@pytest.mark.slow
async def test_a_simulated_crash_equals_sigkill(
    tenant_harness, dev_server, tmp_path, side, payments_made
):
    async with asyncio.timeout(120):
        real = await killed_for_real(await dev_server.connect(), tmp_path / "real", f"{side} pay")

    ledger = Ledger(tmp_path / "simulated")
    async with tenant_harness(
        workflows=[Payment], activities=[ledger.book], workflow_cache=0
    ) as kit:
        kit.inject(Fault(f"crash-{side}", "book", nth=2))
        assert await kit.execute_workflow(Payment) == "paid"

    [history] = kit.histories
    assert (outline(history.events), ledger.lines()) == real
    assert sum(line.startswith("pay") for line in ledger.lines()) == payments_made
    assert "pay, attempt 2" in ledger.lines()
