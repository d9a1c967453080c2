"""Each limit, on both sides of its threshold: we object exactly where a real server refuses.

Our verdict comes from the time-skipping server, which enforces none of them. The real one comes
from the bare SDK on a dev server.
"""

import asyncio
import contextlib
import dataclasses
import inspect
import uuid
from datetime import timedelta

import nexusrpc.handler
import pytest
from temporalio import activity, workflow
from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.client import (
    Client,
    Interceptor,
    OutboundInterceptor,
    WithStartWorkflowOperation,
    WorkflowUpdateStage,
)
from temporalio.common import (
    Priority,
    RetryPolicy,
    SearchAttributeKey,
    SearchAttributePair,
    TypedSearchAttributes,
    WorkflowIDConflictPolicy,
)
from temporalio.exceptions import ActivityError, ApplicationError, TemporalError
from temporalio.service import RetryConfig
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tenantkit import Adapter, CheckFailed, Harness, ServerLimits, Settings
from tenantkit.runtime.servers.dev import DevServer
from tenantkit.sdk.runtime import quiet_runtime
from tests.tools import require_tool

pytestmark = pytest.mark.slow

# These would take too long to reach, so both sides get a lower one.
LOWERED = {
    "history_events": (400, ["limit.historyCount.error"]),
    "history_bytes": (6_000_000, ["limit.historySize.error"]),
    "signals": (12, ["history.maximumSignalsPerExecution"]),
    "updates": (13, ["history.maxTotalUpdates"]),
    "search_attributes_bytes": (3000, ["frontend.searchAttributesTotalSizeLimit"]),
    "pending_steps": (
        4,
        [
            f"limit.numPending{kind}.error"
            for kind in ("Activities", "ChildExecutions", "Signals", "CancelRequests")
        ],
    ),
}
LIMITS = ServerLimits(**{name: value for name, (value, _) in LOWERED.items()})
COLOUR, SHAPE = map(SearchAttributeKey.for_keyword, ("Colour", "Shape"))
ONCE = {
    "start_to_close_timeout": timedelta(minutes=1),
    "retry_policy": RetryPolicy(maximum_attempts=1),
}
OVERTAKEN = (
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND,
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND,
)
"""A task also fails because of what arrived while it ran. The next one then succeeds."""
MB = 1024 * 1024
PAYLOAD = 2 * MB - 34
"""The longest text that fits, once it is JSON in a payload in a list."""
BALLAST = PAYLOAD - 59
"""And after two short arguments."""
MEMO = PAYLOAD - 7
"""And under a key of one letter."""


def exactly(most):
    return most, most + 1


def about(most):
    """Where the SDK's core or the server adds ids and times of its own."""
    return most - 1000, most + 1000


def unlimited(size):
    return (size,)


@activity.defn
async def work(does: str = "", size: int = 0, ballast: str = "") -> str:
    if does == "heartbeat":
        activity.heartbeat("x" * size)
    if does == "fail":
        raise ApplicationError("meant", "x" * size)
    return "x" * size if does == "return" else ""


@activity.defn
async def launch(workflow_id: str) -> None:
    options = {"id": workflow_id, "task_queue": activity.info().task_queue}
    await activity.client().start_workflow(Probe.run, args=["wait", 0, ""], **options)


@nexusrpc.handler.service_handler
class Service:
    @nexusrpc.handler.sync_operation
    async def pad(self, context: nexusrpc.handler.StartOperationContext, size: str) -> str:
        return "x" * int(size) if size.isdecimal() else ""


def step(*args, **options):
    return workflow.execute_activity(work, args=args, **ONCE, **options)


def local_step(*args, **options):
    return workflow.execute_local_activity(work, args=args, **ONCE, **options)


def child(ballast="", **options):
    return workflow.execute_child_workflow(Probe.run, args=["", 0, ballast], **options)


def operation(text):
    endpoint = workflow.info().task_queue
    return workflow.create_nexus_client(service=Service, endpoint=endpoint).execute_operation(
        Service.pad, text
    )


def together(count, begin):
    return asyncio.gather(*(begin() for _ in range(count)))


def colour(size):
    return TypedSearchAttributes([SearchAttributePair(COLOUR, "x" * size)])


async def in_turn(count, begin):
    for _ in range(count):
        await begin()


async def to_nobody(send, workflow_id=""):
    with contextlib.suppress(ApplicationError):
        await send(workflow.get_external_workflow_handle(workflow_id or str(workflow.uuid4())))


async def cancels(count):
    # Runs of their own, since a parent may have only so many children.
    ids = [f"{workflow.info().workflow_id}-{number}" for number in range(count)]
    for one in ids:
        await workflow.execute_activity(launch, one, **ONCE)
    await asyncio.gather(*(workflow.get_external_workflow_handle(one).cancel() for one in ids))


async def fails(size):
    raise ApplicationError("meant", "x" * size)


async def survives(awaitable):
    with contextlib.suppress(ActivityError):
        await awaitable


async def upserts(*memos):
    for memo in memos:
        workflow.upsert_memo(memo)
        await step()


async def fills_history(events):
    # Nine other events come before the last workflow task completes.
    for number in range(events - 9):
        workflow.upsert_memo({"n": number})
    await step()


async def grows_history(size):
    await in_turn(4, lambda: step("return", size // 4))
    return "x" * 100_000  # What closes a run is not counted.


async def local_results_in_two_tasks(size):
    await in_turn(2, lambda: local_step("return", size // 4))
    await step()
    await in_turn(2, lambda: local_step("return", size // 4))


def indexes(*sizes):
    for key, size in zip((COLOUR, SHAPE), sizes, strict=False):
        workflow.upsert_search_attributes([key.value_set("x" * size)])


IN_A_WORKFLOW = {
    "activity input": (exactly(BALLAST), lambda n: step("", 0, "x" * n)),
    "activity result": (exactly(PAYLOAD), lambda n: step("return", n)),
    "activity heartbeat": (exactly(PAYLOAD), lambda n: step("heartbeat", n)),
    "activity failure": (unlimited(2_500_000), lambda n: survives(step("fail", n))),
    "activity id": (exactly(1000), lambda n: step(activity_id="x" * n)),
    "activity fairness key": (exactly(64), lambda n: step(priority=Priority(fairness_key="x" * n))),
    "activity summary": (unlimited(2_500_000), lambda n: step(summary="x" * n)),
    "local input": (unlimited(5 * MB), lambda n: local_step("", 0, "x" * n)),
    "local id": (unlimited(2000), lambda n: local_step(activity_id="x" * n)),
    "local result": (about(PAYLOAD), lambda n: local_step("return", n)),
    "local results": (
        about(4 * MB // 3),
        lambda n: in_turn(3, lambda: local_step("return", n)),
    ),
    "local results in two tasks": (unlimited(5 * MB), local_results_in_two_tasks),
    "commands of one task": (
        about(4 * MB // 3),
        lambda n: together(3, lambda: step("", 0, "x" * n)),
    ),
    "child input": (exactly(BALLAST), lambda n: child("x" * n)),
    "child id": (exactly(1000), lambda n: child(id="x" * n)),
    "child memo": (exactly(MEMO), lambda n: child(memo={"a": "x" * n})),
    "child fairness key": (exactly(64), lambda n: child(priority=Priority(fairness_key="x" * n))),
    "child search attribute": (exactly(2046), lambda n: child(search_attributes=colour(n))),
    "next run's input": (
        exactly(BALLAST),
        lambda n: workflow.continue_as_new(args=["", 0, "x" * n]),
    ),
    "result": (exactly(PAYLOAD), lambda n: "x" * n),
    "failure": ((PAYLOAD - 3000, PAYLOAD), fails),
    "outgoing signal": (exactly(PAYLOAD), lambda n: to_nobody(lambda h: h.signal("poke", "x" * n))),
    "outgoing signal's name": (unlimited(2000), lambda n: to_nobody(lambda h: h.signal("x" * n))),
    "outgoing signal's target": (
        exactly(1000),
        lambda n: to_nobody(lambda h: h.signal("poke"), "y" * n),
    ),
    "memo that grows": (
        exactly(MEMO - MB - 41),
        lambda n: upserts({"a": "x" * MB}, {"b": "x" * n}),
    ),
    "memo that is replaced or removed": (
        unlimited(1_200_000),
        lambda n: upserts({"a": "x" * n}, {"a": "y" * n}, {"a": None}, {"b": "x" * n}),
    ),
    "search attribute": (exactly(2046), indexes),
    "search attributes": ((1300, 1500), lambda n: indexes(n, n)),
    "Nexus input": (exactly(PAYLOAD + 4), lambda n: operation("x" * n)),
    "Nexus result": (about(PAYLOAD), lambda n: operation(str(n))),
    "pending Nexus operations": (exactly(30), lambda n: together(n, lambda: operation("0"))),
    "pending activities": (exactly(4), lambda n: together(n, step)),
    "pending children": (exactly(4), lambda n: together(n, child)),
    "pending signals": (
        exactly(4),
        lambda n: together(n, lambda: to_nobody(lambda h: h.signal("poke"))),
    ),
    "pending cancellations": (exactly(4), cancels),
    "history events": (exactly(400), fills_history),
    "history bytes": ((5_990_000, 6_000_000), grows_history),
}


@workflow.defn(sandboxed=False)
class Probe:
    done = False

    @workflow.run
    async def run(self, row: str, size: int, ballast: str) -> str:
        if row == "wait":
            await workflow.wait_condition(lambda: self.done and workflow.all_handlers_finished())
        result = IN_A_WORKFLOW[row][1](size) if row in IN_A_WORKFLOW else None
        result = await result if inspect.isawaitable(result) else result
        return result if isinstance(result, str) else ""

    @workflow.signal
    def poke(self, ballast: str = "") -> None: ...

    @workflow.signal
    def finish(self) -> None:
        self.done = True

    @workflow.signal
    def remember(self, size: int) -> None:
        workflow.upsert_memo({"b": "x" * size})

    @workflow.query
    def ask(self, request: str) -> str:
        return "x" * int(request) if request.isdecimal() else ""

    @workflow.update
    async def change(self, request: str) -> str:
        if request == "wait":
            await workflow.wait_condition(lambda: self.done)
        return self.ask(request)

    @workflow.update
    async def refuse(self, size: int) -> None:
        await fails(size)


async def as_meant(awaitable):
    try:
        await awaitable
    except TemporalError as error:
        if getattr(error.cause, "message", "") != "meant":
            raise


class AddHeader(Interceptor):
    def __init__(self, size):
        self.size = size

    def intercept_client(self, next):
        header = {"big": Payload(metadata={"encoding": b"binary/plain"}, data=b"x" * self.size)}

        class Adding(OutboundInterceptor):
            async def start_workflow(self, input):
                return await super().start_workflow(dataclasses.replace(input, headers=header))

        return Adding(next)


@dataclasses.dataclass
class Caller:
    client: Client
    queue: str
    started: asyncio.Future

    def options(self, **options):
        return {"id": str(uuid.uuid4()), "task_queue": self.queue, **options}

    async def start(self, row="", size=0, ballast="", client=None, **options):
        start = (client or self.client).start_workflow
        handle = await start(Probe.run, args=[row, size, ballast], **self.options(**options))
        self.started.set_result(handle)
        return handle

    async def run(self, *args, **options):
        await as_meant((await self.start(*args, **options)).result())

    async def send(self, message, times=1, **options):
        handle = await self.start("wait", **options)
        await in_turn(times, lambda: message(handle))
        await handle.signal(Probe.finish)
        await handle.result()

    async def with_header(self, size):
        config = {**self.client.config(), "interceptors": [AddHeader(size)]}
        await self.run(client=Client(**config))

    async def update_with_start(self, **options):
        options = self.options(id_conflict_policy=WorkflowIDConflictPolicy.FAIL, **options)
        start = WithStartWorkflowOperation(Probe.run, args=["wait", 0, ""], **options)
        await self.client.execute_update_with_start_workflow(
            Probe.change, "", start_workflow_operation=start
        )

    async def terminate(self, size):
        await (await self.start("wait")).terminate("x" * size)


def linger(handle):
    return handle.start_update(Probe.change, "wait", wait_for_stage=WorkflowUpdateStage.ACCEPTED)


FROM_A_CLIENT = {
    "input": (exactly(BALLAST), lambda c, n: c.run(ballast="x" * n)),
    "id": (exactly(500), lambda c, n: c.run(id="é" * n)),
    "memo": (exactly(MEMO), lambda c, n: c.run(memo={"a": "x" * n})),
    "memo that grows from the start's": (
        exactly(MEMO - MB - 41),
        lambda c, n: c.send(lambda h: h.signal(Probe.remember, n), memo={"a": "x" * MB}),
    ),
    "fairness key": (exactly(64), lambda c, n: c.run(priority=Priority(fairness_key="x" * n))),
    "first search attribute": (exactly(2046), lambda c, n: c.run(search_attributes=colour(n))),
    "header": ((2_500_000, 4 * MB), Caller.with_header),
    "details of a termination": (unlimited(2_500_000), Caller.terminate),
    "signal": (exactly(PAYLOAD), lambda c, n: c.send(lambda h: h.signal(Probe.poke, "x" * n))),
    "signal's name": (exactly(1000), lambda c, n: c.send(lambda h: h.signal("x" * n))),
    "signal with start": (
        exactly(PAYLOAD),
        lambda c, n: c.run(start_signal="poke", start_signal_args=["x" * n]),
    ),
    "signals": (exactly(12), lambda c, n: c.send(lambda h: h.signal(Probe.poke), n - 1)),
    "query": (exactly(PAYLOAD), lambda c, n: c.send(lambda h: h.query(Probe.ask, "x" * n))),
    "query's answer": (exactly(PAYLOAD), lambda c, n: c.send(lambda h: h.query(Probe.ask, str(n)))),
    "queries' answers": (unlimited(3), lambda c, n: c.send(lambda h: h.query("ask", "1500000"), n)),
    "update": (about(PAYLOAD), lambda c, n: c.send(lambda h: h.execute_update("change", "x" * n))),
    "update's id": (
        exactly(1000),
        lambda c, n: c.send(lambda h: h.execute_update("change", "", id="x" * n)),
    ),
    "update's result": (
        about(PAYLOAD),
        lambda c, n: c.send(lambda h: h.execute_update("change", str(n))),
    ),
    "update's failure": (
        (PAYLOAD - 3000, PAYLOAD),
        lambda c, n: c.send(lambda h: as_meant(h.execute_update(Probe.refuse, n))),
    ),
    "update with start": (exactly(1000), lambda c, n: c.update_with_start(id="z" * n)),
    "updates in flight": (exactly(10), lambda c, n: c.send(linger, n)),
    "updates": (exactly(13), lambda c, n: c.send(lambda h: h.execute_update("change", ""), n)),
}
ROWS = {
    **{
        row: (sizes, lambda caller, size, row=row: caller.run(row, size))
        for row, (sizes, _) in IN_A_WORKFLOW.items()
    },
    **FROM_A_CLIENT,
}


def worker(client, queue):
    # A newer SDK refuses some payloads by itself, and it is the server's answer that is wanted.
    switch = {"disable_payload_error_limit"} & {*inspect.signature(Worker).parameters}
    return Worker(
        client,
        task_queue=queue,
        workflows=[Probe],
        activities=[work, launch],
        nexus_service_handlers=[Service()],
        workflow_runner=UnsandboxedWorkflowRunner(),
        **dict.fromkeys(switch, True),
    )


class Platform(Adapter):
    search_attributes = (COLOUR, SHAPE)
    nexus_endpoints = {"probes": "probes"}

    def workers(self, client):
        return [worker(client, "probes")]


@pytest.fixture(scope="module")
def real_server():
    require_tool("temporal", "temporalio-cli")
    values = [f"{key}={value}" for value, keys in LOWERED.values() for key in keys]
    flags = tuple(f"--dynamic-config-value={value}" for value in values)
    server = DevServer(Settings(dev_server_args=flags))
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(server.start(["default"], [COLOUR, SHAPE]))
    yield server
    server.stop()


async def is_refused(server, act, size):
    """Whether a call or the run fails, or a workflow task does, which is then retried for ever."""
    client = await Client.connect(
        server.process.address, runtime=quiet_runtime(), retry_config=RetryConfig(max_retries=1)
    )
    caller = Caller(client, f"q{uuid.uuid4().hex}", asyncio.Future())
    server.clients["default"] = client
    await server.create_endpoint(caller.queue, "default", caller.queue)

    async def a_task_fails():
        handle = await asyncio.shield(caller.started)
        async for event in handle.fetch_history_events(wait_new_event=True):
            is_failure = event.HasField("workflow_task_failed_event_attributes")
            if is_failure and event.workflow_task_failed_event_attributes.cause not in OVERTAKEN:
                raise TemporalError
        await asyncio.Future()

    async with worker(client, caller.queue):
        tasks = [asyncio.create_task(one) for one in (act(caller, size), a_task_fails())]
        try:
            await next(asyncio.as_completed(tasks, timeout=120))
        except TemporalError:
            return True
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            if caller.started.done():
                with contextlib.suppress(TemporalError):
                    await caller.started.result().terminate()
    return False


async def is_reported(settings, act, size):
    settings = dataclasses.replace(settings, server="time-skipping", server_limits=LIMITS)
    try:
        async with Harness(Platform(), settings=settings, checks=[]) as kit:
            await act(Caller(kit.client(), "probes", asyncio.Future()), size)
    except CheckFailed as error:
        if all(finding.code.startswith("limit/") for finding in error.findings if finding.fails):
            return True
        raise
    return False


@pytest.mark.parametrize("row", ROWS)
async def test_we_object_where_the_server_refuses(row, real_server, tenantkit_settings):
    sizes, act = ROWS[row]

    real = [await is_refused(real_server, act, size) for size in sizes]
    ours = [await is_reported(tenantkit_settings, act, size) for size in sizes]

    assert (ours, real) == ([False, True][: len(sizes)],) * 2
