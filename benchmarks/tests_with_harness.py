from datetime import timedelta

import pytest

from benchmarks.harness_workload import Approval
from benchmarks.jobs import Jobs


@pytest.mark.parametrize("number", range(50))
async def test_approval(tenant_harness, number):
    async with tenant_harness(Jobs()) as kit:
        run = await kit.start("tenant-0")
        await kit.advance(timedelta(hours=48))
        await run.signal(Approval.approve)
        assert await run.result() == 5
    assert [verdict.check for verdict in kit.verdicts] == ["isolation", "residency", "replay"]
