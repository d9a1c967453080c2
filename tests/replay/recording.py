"""Real histories of the test workflows, from either server."""

import asyncio
import contextlib
import functools
import shutil
import sys
from datetime import timedelta
from pathlib import Path

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.converter import DataConverter
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tenantkit.histories.history import History
from tenantkit.sdk.runtime import quiet_runtime
from tests.replay import flows, wiring
from tests.tools import require_tool

DATA = {"tenant": "acme", "tax_id": flows.SECRET, "rate": 1.0}
WORKER = {"workflows": flows.WORKFLOWS, "interceptors": [wiring.Stamping()]}


async def start_server(server):
    env = await _start(server)
    keyword = IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD
    await env.client.operator_service.add_search_attributes(
        AddSearchAttributesRequest(namespace="default", search_attributes={"Stage": keyword})
    )
    return env


async def _start(server):
    if server == "dev":
        return await WorkflowEnvironment.start_local(
            dev_server_existing_path=require_tool("temporal", "conda-forge's temporalio-cli"),
            dev_server_log_level="never",
            runtime=quiet_runtime(),
        )
    program = shutil.which("temporal-test-server", path=Path(sys.executable).parent)
    return await WorkflowEnvironment.start_time_skipping(
        test_server_existing_path=program
        or require_tool("temporal-test-server", "the offline extra"),
        runtime=quiet_runtime(),
    )


@functools.cache
def recorded(server="time-skipping"):
    """Histories by name. Those that begin with `encrypted-` went through the codec."""
    return asyncio.run(asyncio.wait_for(_record_all(server), 120))


async def _record_all(server):
    async with await start_server(server) as env:
        plain = await _record(env.client, DataConverter.default, "")
        return plain | await _record(env.client, wiring.encrypted, "encrypted-")


@contextlib.asynccontextmanager
async def workers(client):
    async with (
        Worker(
            client,
            task_queue="eu",
            activities=flows.ACTIVITIES,
            workflow_runner=UnsandboxedWorkflowRunner(),
            build_id="recording",
            **WORKER,
        ),
        Worker(client, task_queue="eu-models", activities=flows.ACTIVITIES, build_id="recording"),
    ):
        yield


async def _record(base, converter, prefix):
    client = Client(base.service_client, namespace=base.namespace, data_converter=converter)
    histories = {}

    async def start(flow, name, task_queue="eu", **options):
        return await client.start_workflow(
            flow.run, DATA, id=f"eu/{prefix}{name}", task_queue=task_queue, **options
        )

    async def keep(name, handle, run_id=None):
        run_id = run_id or handle.result_run_id
        raw = await client.get_workflow_handle(handle.id, run_id=run_id).fetch_history()
        histories[prefix + name] = History(
            events=raw.events, workflow_id=handle.id, run_id=run_id, namespace=client.namespace
        )

    async def finish(name, handle):
        await handle.result()
        await keep(name, handle)
        await keep(f"{name}-last", handle, (await handle.describe()).run_id)

    async def busy():
        handle = await start(
            flows.Busy, "busy", run_timeout=timedelta(hours=1), task_timeout=timedelta(seconds=20)
        )
        await handle.execute_update(flows.Busy.add, 2)
        await finish("busy", handle)

    async def waiting():
        handle = await start(flows.Waiting, "waiting")
        async with asyncio.timeout(30):
            while not await handle.query(flows.Waiting.is_waiting):
                pass
        await keep("open", handle)
        await handle.terminate()
        await keep("terminated", handle)

    async with workers(client):
        retry = RetryPolicy(initial_interval=timedelta(milliseconds=1))
        await asyncio.gather(
            finish("order", await start(flows.Order, "order", memo={"tenant": "acme"})),
            finish("retried", await start(flows.Retried, "retried", retry_policy=retry)),
            finish("routed", await start(flows.RoutedById, "routed")),
            busy(),
            waiting(),
        )
        await keep("unstarted", await start(flows.Waiting, "unstarted", task_queue="nobody"))
    return histories
