"""Every private SDK name and text that tenantkit relies on. `test_sdk_private.py` checks each."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import functools
import re
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from types import FrameType, SimpleNamespace
from typing import Any, cast
from unittest import mock

from temporalio import activity, workflow
from temporalio.bridge.proto import ActivityHeartbeat
from temporalio.bridge.proto.workflow_activation import RemoveFromCache
from temporalio.bridge.proto.workflow_activation import WorkflowActivation as Activation
from temporalio.bridge.proto.workflow_commands import WorkflowCommand as Command
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion as Completion
from temporalio.bridge.testing import EphemeralServer, TestServerConfig
from temporalio.client import WorkflowHistoryEventAsyncIterator
from temporalio.exceptions import ApplicationError, CancelledError
from temporalio.service import ServiceClient
from temporalio.worker import Plugin, Worker, WorkflowInstance, WorkflowInstanceDetails

__all__ = ["Activation", "Command", "Completion"]

WORKER_LOGGERS = (
    "temporalio.worker._replayer",
    "temporalio.worker._workflow",
    "temporalio.worker._workflow_instance",
)
LOOP_FUNCTION = "_run_once"
"""The SDK function below which all workflow code runs."""
STACK_QUERY = "__stack_trace"
DEADLOCK_SECONDS = 2.0
"""How long the SDK lets one activation run before it fails the workflow task."""
DEADLOCK = "TMPRL1101"
NONDETERMINISM = "TMPRL1100"
UNFINISHED_HANDLERS = "TMPRL1102"
REFUSED_TASK = "Error reporting WFT"
"""In the eviction's message, when the server did not take a workflow task's completion."""
UNKNOWN_ACTIVITY_WARNING = "Cannot find activity to cancel"
UNREGISTERED_ACTIVITY = "is not registered on this worker"
STALLS_IN_A_ROW = 3
"""How often code has to outlast the SDK's limit. A starved machine can make any code do so once."""
COMMANDS_TO_OTHER_WORKFLOWS = (
    "signal_external_workflow_execution",
    "request_cancel_external_workflow_execution",
)
UNDECODED_ARGUMENTS = "Failed decoding arguments"
LOCAL_ACTIVITY_CHECK = "__temporal_assert_local_activity_valid"
STORAGE_REFERENCES = (
    ("messageType", b"temporal.api.sdk.v1.ExternalStorageReference"),
    ("encoding", b"json/external-storage-reference"),
)
"""Metadata of a payload that only points into external storage: today's form, and the first."""
PARTIAL_DOWNLOAD = ".downloading"
"""The suffix of the test server's file while the SDK downloads it."""
LOG_FIELDS = frozenset({"temporal_activity", "temporal_workflow", "activity_info", "workflow_info"})
"""What the SDK's loggers add to each line."""
SYSTEM_ENDPOINT_PREFIX = "__temporal"
"""Of the Nexus endpoints that are built into a server."""
REPORTS = (
    "complete_workflow_activation",
    "complete_activity_task",
    "record_activity_heartbeat",
    "complete_nexus_task",
)
FAILED_TASK_EVICTIONS = (RemoveFromCache.LANG_FAIL, RemoveFromCache.NONDETERMINISM)

RpcCall = Callable[[], Awaitable[Any]]


def is_workflow_class(candidate: object) -> bool:
    """Whether this very class, and not just a base of it, has `@workflow.defn`."""
    return isinstance(candidate, type) and workflow._Definition.from_class(candidate) is not None


def workflow_definition(target: Callable[..., Any]) -> Any:
    """What the SDK knows of a workflow class or its run method; None for anything else."""
    if isinstance(target, type):
        return workflow._Definition.from_class(target)
    return workflow._Definition.from_run_fn(target)


def activity_definition(target: Callable[..., Any]) -> Any:
    """What the SDK knows of an activity; None for anything else."""
    return activity._Definition.from_callable(target)


def is_handoff(error: BaseException) -> bool:
    """Whether this is what `activity.raise_complete_async` raises."""
    return isinstance(error, activity._CompleteAsyncError)


@contextlib.contextmanager
def launching_test_servers(
    launch: Callable[[str, int | None, Sequence[str]], Awaitable[tuple[str, Callable[[], None]]]],
) -> Iterator[None]:
    """`launch` gets the program, port and flags, and gives the address and a way to stop it."""
    download_and_start = EphemeralServer.start_test_server

    async def start(runtime: Any, config: TestServerConfig) -> object:
        if config.existing_path is None:
            return await download_and_start(runtime, config)
        address, stop = await launch(config.existing_path, config.port, config.extra_args)

        async def shutdown() -> None:
            stop()

        return SimpleNamespace(target=address, has_test_service=True, shutdown=shutdown)

    with mock.patch.object(EphemeralServer, "start_test_server", staticmethod(start)):
        yield


def plugins_of(worker: Worker) -> list[Plugin]:
    """Its own plugins and its client's. Older SDKs leave them out of its config."""
    return list(vars(worker).get("plugins") or worker._plugins)


def current_instance() -> Any:
    """The workflow instance that is being built or run, which is also its event loop."""
    return workflow._Runtime.current()


def default_activity_id(handle: object) -> str:
    """The id of an activity that a workflow has just scheduled, unless it gave one."""
    return str(getattr(handle, "_seq", ""))


def sandbox_of(instance: WorkflowInstance) -> Any:
    """The modules of a sandboxed instance that has just been made, without its workflow."""
    sandbox: Any = copy.copy(instance)
    del sandbox.instance_details, sandbox.globals_and_locals
    return sandbox


def instance_in(sandbox: Any, details: WorkflowInstanceDetails) -> WorkflowInstance:
    """A new instance among the modules that `sandbox_of` gave."""
    instance = copy.copy(sandbox)
    instance.instance_details = details
    instance.globals_and_locals = {"__file__": "workflow_sandbox.py"}
    instance._create_instance()
    return cast(WorkflowInstance, instance)


def watch_commands(on_command: Callable[[], None]) -> Any:
    """Have the instance being built call back as it adds each command, and return its event loop.

    Interceptors see neither timers nor the workflow's end, so they cannot give every source line.
    """
    instance = current_instance()
    add_command = instance._add_command

    def add_and_tell() -> Any:
        command = add_command()
        on_command()
        return command

    instance._add_command = add_and_tell
    return instance


def watch_tasks(loop: Any, on_task: Callable[[asyncio.Task[Any]], None]) -> None:
    """Have a workflow's event loop call back as it creates each task."""
    create_task = loop.create_task

    def create_and_tell(*args: Any, **options: Any) -> Any:
        task = create_task(*args, **options)
        on_task(task)
        return task

    loop.create_task = create_and_tell


def watch_callers(loop: Any, see: Callable[[FrameType], None]) -> None:
    """Have a workflow's event loop show the frame that asks it for each future or task."""

    def seen(create: Callable[..., Any]) -> Callable[..., Any]:
        def see_and_create(*args: Any, **options: Any) -> Any:
            see(sys._getframe(1))
            return create(*args, **options)

        return see_and_create

    loop.create_future, loop.create_task = seen(loop.create_future), seen(loop.create_task)


def watch_local_refusals(instance: Any, on_refusal: Callable[[str], None]) -> None:
    """Call back with each local activity that the worker lacks. No interceptor sees those."""
    check = instance._extern_functions[LOCAL_ACTIVITY_CHECK]

    def check_and_tell(name: str) -> None:
        try:
            check(name)
        except ValueError:
            on_refusal(name)
            raise

    instance._extern_functions = {
        **instance._extern_functions,
        LOCAL_ACTIVITY_CHECK: check_and_tell,
    }


def watch_activity_errors(worker: Worker, see: Callable[[Any, Exception], None]) -> None:
    """Show `see` each activity task that fails, with its error, before any converter has that."""
    activities: Any = worker._activity_worker
    if activities is None:
        return
    execute = activities._execute_activity

    async def execute_and_tell(task: Any, *args: Any, **options: Any) -> Any:
        try:
            return await execute(task, *args, **options)
        except Exception as error:
            see(task, error)
            raise

    activities._execute_activity = execute_and_tell


def is_before_interceptors(error: Exception) -> bool:
    """Whether the SDK itself raised an error that `watch_activity_errors` shows."""
    below = error.__traceback__.tb_next if error.__traceback__ else None
    return isinstance(error, ApplicationError) and below is not None and below.tb_next is None


def variants(messages: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """The kind and the body of each of an activation's jobs, or of a completion's commands."""
    for message in messages:
        kind = message.WhichOneof("variant")
        yield kind, getattr(message, kind)


def eviction_in(activation: Activation) -> RemoveFromCache | None:
    """The job that evicts the run, which always comes alone."""
    return next((b for kind, b in variants(activation.jobs) if kind == "remove_from_cache"), None)


def start_in(activation: Activation) -> Any:
    """The job that holds the run's start, which only an instance's first activation has."""
    return next((b for kind, b in variants(activation.jobs) if kind == "initialize_workflow"), None)


def empty_completion(activation: Activation) -> Completion:
    """A success with no commands."""
    completion = Completion(run_id=activation.run_id)
    completion.successful.SetInParent()
    return completion


def is_heartbeat(report: object) -> bool:
    """Whether what a worker sends is an activity's heartbeat."""
    return isinstance(report, ActivityHeartbeat)


def is_query(activation: Activation) -> bool:
    """Whether it holds nothing but queries."""
    return all(job.HasField("query_workflow") for job in activation.jobs)


def is_live(activation: Activation) -> bool:
    """Whether it is part of a new workflow task: neither a replay nor just a query."""
    return not activation.is_replaying and not is_query(activation)


def why_evicted(eviction: RemoveFromCache) -> str:
    """The core may give a failure's whole record, of which only the message is for people."""
    quoted = re.search(r'message: "((?:[^"\\]|\\.)+)"', eviction.message)
    return quoted[1] if quoted else eviction.message


def is_for_lack_of_room(eviction: RemoveFromCache) -> bool:
    """Whether nothing went wrong, as after each workflow task when the cache is off."""
    return eviction.reason == RemoveFromCache.CACHE_FULL


def work_in(activation: Activation) -> bytes:
    """What it gives a workflow to do, in a form that is equal when it is replayed."""
    work = Activation(timestamp=activation.timestamp, jobs=activation.jobs)
    for job in work.jobs:
        if job.HasField("do_update"):
            job.do_update.run_validator = False
    return work.SerializeToString(deterministic=True)


def replays_differently(activation: Activation, completion: Completion) -> bool:
    """Whether a replay of its history would give the workflow other activations."""
    return completion.HasField("failed") or any(
        kind == "schedule_local_activity"
        or (kind == "set_patch_marker" and not activation.is_replaying)
        or (kind == "update_response" and body.HasField("rejected"))
        for kind, body in variants(completion.successful.commands)
    )


def task_rank(task: asyncio.Task[Any]) -> int:
    """Sorts a workflow's run method first and its update handlers last."""
    return task.get_name().startswith("update") - task.get_name().startswith("run")


def around_rpcs(
    service: ServiceClient, around: Callable[[str, Any, RpcCall], Awaitable[Any]]
) -> None:
    """Route a connection's calls through `around(name, request, call)`. A worker's bypass it.

    Interceptors see neither raw service calls nor the polling for an update's result.
    """
    connection: Any = service
    send = connection._rpc_call

    async def rpc_call(rpc: str, req: Any, *args: Any, **options: Any) -> Any:
        return await around(rpc, req, functools.partial(send, rpc, req, *args, **options))

    connection._rpc_call = rpc_call


def after_polls(worker: Worker, see: Callable[[Activation], None]) -> None:
    """Show each activation to `see`, as it comes from the server: before the codec."""
    bridge: Any = worker._bridge_worker
    poll = bridge.poll_workflow_activation

    async def poll_and_see() -> Any:
        see(activation := await poll())
        return activation

    bridge.poll_workflow_activation = poll_and_see


def before_reports(worker: Worker, see: Callable[[Any], None]) -> None:
    """Show each completion and heartbeat to `see`, as it leaves for the server: past the codec."""
    bridge: Any = worker._bridge_worker

    def seen(send: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def see_and_send(report: Any) -> Any:
            see(report)
            return send(report)

        return see_and_send

    for name in REPORTS:
        setattr(bridge, name, seen(getattr(bridge, name)))


def withhold_patches(is_withheld: Callable[[str], bool]) -> None:
    """Have `workflow.patched` say no for these ids, in the instance that is being built."""
    instance = current_instance()
    patch = instance.workflow_patch

    def patch_unless_withheld(id: str, *, deprecated: bool, **options: Any) -> Any:
        if not deprecated and is_withheld(id):
            return False
        return patch(id, deprecated=deprecated, **options)

    instance.workflow_patch = patch_unless_withheld


def on_asking_to_continue(note: Callable[[int], object]) -> None:
    """Give the history's length whenever this instance asks if continue-as-new is suggested."""
    instance = current_instance()
    ask = instance.workflow_is_continue_as_new_suggested

    def note_and_ask() -> Any:
        note(instance.workflow_get_current_history_length())
        return ask()

    instance.workflow_is_continue_as_new_suggested = note_and_ask


def announce_shutdown() -> None:
    """Have the running activity, and no other, see that its worker is shutting down."""
    context = activity._Context.current()
    event = copy.copy(context.worker_shutdown_event)
    event.thread_event, event.async_event = threading.Event(), event.async_event and asyncio.Event()
    event.set()
    context.worker_shutdown_event = event


def cancel_for_shutdown() -> None:
    """Cancel the running activity, as its worker does once the time for a shutdown is up."""
    context = activity._Context.current()
    context.cancellation_details.details = activity.ActivityCancellationDetails(
        worker_shutdown=True
    )
    context.cancelled_event.set()
    if shield := context.shield_thread_cancel_exception:
        cast(Any, shield).__self__.raise_in_thread(CancelledError)
    elif context.cancelled_event.async_event and (task := asyncio.current_task()):
        task.cancel()


def around_pages(
    events: WorkflowHistoryEventAsyncIterator, around: Callable[[RpcCall], Awaitable[None]]
) -> None:
    """Route each fetch of a page through `around(fetch)`. A handle's `result()` waits in one."""
    fetch = events.fetch_next_page

    async def fetch_next_page(**options: Any) -> None:
        await around(functools.partial(fetch, **options))

    events.fetch_next_page = fetch_next_page  # type: ignore[method-assign]


def awaited_frames(task: asyncio.Task[Any]) -> list[FrameType]:
    """Where a task waits, down through every coroutine that it awaits. asyncio gives only one."""
    frames = []
    awaited: Any = task.get_coro()
    while awaited is not None:
        if frame := getattr(awaited, "cr_frame", None):
            frames.append(frame)
        awaited = getattr(awaited, "cr_await", None)
    return frames


def interruption_in(frame: FrameType) -> Callable[[], None] | None:
    """If this frame is the SDK's interruption of a deadlock, a way to make it again."""
    name = "attempt_deadlock_interruption"
    return getattr(frame.f_locals.get("self"), name, None) if frame.f_code.co_name == name else None
