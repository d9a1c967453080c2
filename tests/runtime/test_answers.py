"""Entry points that answer with the SDK's objects, and the order of messages in one task."""

import asyncio
import dataclasses
import json

import pytest
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec

from tenantkit import CheckFailed
from tenantkit.model.history import UNREAD
from tests.suites.shop import Saves, Shop


class Reversing(PayloadCodec):
    async def encode(self, payloads):
        metadata = {"encoding": b"reversed"}
        return [Payload(metadata=metadata, data=p.SerializeToString()[::-1]) for p in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(payload.data[::-1]) for payload in payloads]


class Open(Shop):
    client_options = {
        "data_converter": dataclasses.replace(DataConverter.default, payload_codec=Reversing())
    }

    async def start(self, client, case):
        order = {"org": case.tenant.name, "key": case.key, "note": case.canary}
        name = f"{case.tenant.name}/{case.key}"
        return await client.start_workflow(
            Saves.run, order, id=name, task_queue="q", memo={"note": case.canary}
        )

    def act_as(self, client, actor, case):
        handle = client.get_workflow_handle(case.workflow_id)

        async def proto():
            return {"found": [(await handle.describe()).raw_info]}

        async def pages():
            return handle.fetch_history_events(page_size=2)

        async def only_handle():
            return handle

        return {
            "description": handle.describe,
            "history": handle.fetch_history,
            "proto": proto,
            "pages": pages,
            "handle": only_handle,
        }


async def test_the_sdks_objects_are_read_through_the_codec(tenant_harness):
    async with tenant_harness(Open(), checks=["isolation"]) as kit:
        north, south = await kit.start("north"), await kit.start("south")
        await north.result(), await south.result()
        answers = {action: await north.act_as("north", action) for action in north.actions()}
        assert len([event async for event in answers["pages"]]) == len(answers["history"].events)

    actions = [said for said in kit.trace.messages if said.kind == "action"]
    texts = {said.name: json.dumps(said.values[0].data) for said in actions}
    canary = kit.trace.canaries["north"]
    assert {name for name, text in texts.items() if canary not in text} == {"handle"}
    assert not any(UNREAD in text for text in texts.values())


async def test_a_description_that_reaches_an_outsider_is_a_leak(tenant_harness):
    async def scenario():
        async with tenant_harness(Open(), checks=["isolation"]) as kit:
            north, south = await kit.start("north"), await kit.start("south")
            await north.result(), await south.result()
            await north.act_as("south", "description")

    with pytest.raises(CheckFailed) as failure:
        await scenario()

    assert [finding.severity for finding in failure.value.findings] == ["violation"]


@workflow.defn(sandboxed=False)
class Listens:
    def __init__(self):
        self.heard = []

    @workflow.run
    async def run(self) -> list[str]:
        await workflow.wait_condition(lambda: len(self.heard) == 2)
        live = list(self.heard)
        await workflow.sleep(1)
        return live

    @workflow.update
    def ask(self) -> list[str]:
        self.heard.append("update")
        return self.heard

    @workflow.signal
    def tell(self) -> None:
        self.heard.append("signal")


async def test_a_tasks_signals_come_before_its_updates_live_and_in_replay(tenant_harness):
    async with tenant_harness(workflows=[Listens], workflow_cache=0) as kit:
        run = await kit.start_workflow(Listens)
        await kit.settle()
        await kit.stop_workers()
        asking = asyncio.create_task(run.update("ask"))
        await kit._scenario.updates.until_sent(asking)
        await run.signal("tell")
        await kit.start_workers()

        assert await asking == await run.result() == ["signal", "update"]
