"""The SDK logs a workflow's type with each failed activity, which does not make it a secret."""

from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.exceptions import ActivityError, ApplicationError

from tenantkit import CheckFailed


@activity.defn
async def decline() -> None:
    raise ApplicationError("declined", non_retryable=True)


@workflow.defn(sandboxed=False)
class CheckoutV2:
    @workflow.run
    async def run(self) -> None:
        try:
            await workflow.execute_activity(decline, start_to_close_timeout=timedelta(minutes=1))
        except ActivityError:
            raise KeyError("card") from None


async def test_an_unusual_workflow_type_is_named(tenant_harness):
    with pytest.raises(CheckFailed, match="CheckoutV2 cannot go on"):
        async with tenant_harness(workflows=[CheckoutV2], activities=[decline]) as kit:
            await (await kit.start_workflow(CheckoutV2.run)).result()
