"""What a platform does at random, or only to a tenant that it need never have, is no violation."""

import pytest
from temporalio import activity, workflow
from temporalio.exceptions import ActivityError

from tenantkit import RecoverySuite, ResidencySuite, Tenant
from tests.suites.shop import Shop, step, verdicts_of, write

bad_luck = []


@activity.defn
async def pay(order: dict) -> None:
    if activity.info().attempt > 1 and bad_luck:
        raise ConnectionError(bad_luck.pop())
    write(order, "paid")


@workflow.defn
class Pays:
    @workflow.run
    async def run(self, order: dict) -> str:
        try:
            await step(pay, order, attempts=2)
        except ActivityError:
            return "unpaid"
        return "paid"


@pytest.mark.parametrize(("failures", "severity"), [(1, "warning"), (99, "violation")])
def test_a_step_that_fails_by_itself_has_to_do_so_again(failures, severity):
    bad_luck[:] = ["the gateway is busy"] * failures

    verdicts = verdicts_of(RecoverySuite, Shop(Pays, pay), "failure_before")

    found = {(f.code, f.severity) for verdict in verdicts for f in verdict.findings}
    assert found == {("recovery/outcome-changed", severity)}


class QueueForEachRegion(Shop):
    tenants = [Tenant("north", region="q"), Tenant("south", region="us")]
    regions = {"q": ["q"], "us": ["us"]}

    async def start(self, client, case):
        name, queue = case.tenant.name, case.tenant.region
        order = {"org": name, "key": case.key, "note": case.canary}
        return await client.start_workflow("Saves", order, id=f"{name}/1", task_queue=queue)


def test_an_unknown_region_whose_case_only_waits_is_a_warning():
    verdicts = verdicts_of(ResidencySuite, QueueForEachRegion(), "unknown_region")

    found = {(f.code, f.severity) for verdict in verdicts for f in verdict.findings}
    assert found == {("residency/unknown-region-accepted", "warning")}
