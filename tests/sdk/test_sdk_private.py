"""If one of these fails, the SDK or the test server has moved: adapt tenantkit/sdk/."""

import asyncio
import importlib
import inspect
import re
import sys
from pathlib import Path
from unittest import mock

import pytest
from temporalio import activity, converter, workflow
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest, PollWorkflowTaskQueueRequest
from temporalio.client import Client

from tenantkit.replay.pairing import _KIND_OF_COMMAND, _WITHDRAWS
from tenantkit.sdk import private
from tenantkit.sdk.definitions import signature_of
from tenantkit.sdk.java_server import workflow_task_token
from tenantkit.sdk.runtime import quiet_runtime
from tests.replay import flows


def test_the_instance_still_adds_commands_and_runs_code_where_we_look():
    instance = importlib.import_module("temporalio.worker._workflow_instance")._WorkflowInstanceImpl
    assert callable(workflow._Runtime.current), "watch_commands cannot find the instance"
    assert hasattr(instance, "_add_command"), "watch_commands has nothing to wrap"
    assert inspect.getsource(instance).count(".commands.add(") == 1, "some commands bypass the hook"
    assert hasattr(instance, private.LOOP_FUNCTION), "the search for a user's line has no end"


def test_the_interruption_of_a_deadlock_is_still_recognised():
    found = []
    instance = mock.Mock(
        get_thread_id=lambda: found.append(private.interruption_in(sys._getframe(1)))
    )
    running = importlib.import_module("temporalio.worker._workflow")._RunningWorkflow
    running = running(*[instance, "id"][: len(inspect.signature(running).parameters)])
    instance.activate = lambda _: running.attempt_deadlock_interruption()

    running.activate(None)

    assert found == [running.attempt_deadlock_interruption], "starved code would be interrupted"


def test_workflow_classes_are_still_told_from_others():
    class Unmarked(flows.Child):
        pass

    found = [private.is_workflow_class(c) for c in (flows.Child, Unmarked, flows.score)]
    assert found == [True, False, False], "--workflows MODULE would find the wrong classes"


def test_the_workers_loggers_still_have_these_names():
    for name in private.WORKER_LOGGERS:
        assert importlib.import_module(name).logger.name == name, "replay would log payloads"


def test_commands_and_activations_still_have_the_fields_that_we_read():
    known = private.Command.DESCRIPTOR.fields_by_name
    assert [name for name in (*_KIND_OF_COMMAND, *_WITHDRAWS) if name not in known] == []
    assert "history_length" in private.Activation.DESCRIPTOR.fields_by_name


def test_definitions_still_give_names_and_types():
    step, flow = signature_of(flows.score), signature_of(flows.Child)

    assert (step.name, step.is_workflow) == ("score", False), "stubs cannot name an activity"
    assert (flow.name, flow.is_workflow) == ("Child", True), "stubs cannot name a child"
    assert signature_of(flows.Child.run) == flow, "start_workflow cannot take a run method"
    assert step.return_type is not None, "contracts have no type to check"


def test_asynchronous_completion_is_still_recognised():
    with pytest.raises(BaseException) as raised:  # noqa: PT011
        activity.raise_complete_async()

    assert private.is_handoff(raised.value), "a handed-off activity would stop the clock"


def sdk_source(module):
    path = Path(importlib.import_module(f"temporalio.{module}").__file__)
    files = path.parent.glob("*.py") if path.name == "__init__.py" else [path]
    return "".join(file.read_text(encoding="utf-8") for file in files)


@pytest.mark.parametrize(
    ("module", "text", "otherwise"),
    [
        ("worker._workflow", private.DEADLOCK, "a stalled task would not be retried"),
        ("worker._workflow", f"else {private.DEADLOCK_SECONDS:g}", "our pauses may be too long"),
        ("worker._activity", private.UNKNOWN_ACTIVITY_WARNING, "crashes would print warnings"),
        ("worker._workflow_instance", private.STACK_QUERY, "a hang would have no line"),
        ("worker._workflow_instance", 'name="run"', "a hang would blame another task's line"),
        ("worker._workflow_instance", 'name=f"update: ', "an update's line would not come last"),
        ("worker._workflow_instance", "def create_task(", "gathered steps would have no line"),
        ("worker._workflow_instance", private.UNFINISHED_HANDLERS, "replay would print warnings"),
        ("worker._worker", "plugins = plugins\n", "replay would lack the plugins' context"),
        ("activity", '"temporal_activity"', "the SDK's log fields would pass for the user's"),
        ("workflow", '"temporal_workflow"', "the SDK's log fields would pass for the user's"),
        ("client", "await self.fetch_next_page()", "result() would not move time"),
    ],
)
def test_the_sdks_source_still_says(module, text, otherwise):
    assert text in sdk_source(module), otherwise


@pytest.mark.parametrize(
    ("text", "otherwise"),
    [
        (private.NONDETERMINISM, "nondeterminism would be reported as a refused history"),
        (private.REFUSED_TASK, "a task that the server refuses would hang its run"),
        (private.PARTIAL_DOWNLOAD, "a partial download would be run as the server"),
    ],
)
def test_the_sdks_core_still_says(text, otherwise):
    core = importlib.import_module("temporalio.bridge.temporal_sdk_bridge")

    assert text.encode() in Path(core.__file__).read_bytes(), otherwise


async def test_a_clients_calls_still_pass_through_one_method():
    async def answer(name, request, call):
        return name, request

    client = await Client.connect("127.0.0.1:1", lazy=True, runtime=quiet_runtime())
    private.around_rpcs(client.service_client, answer)
    request = GetSystemInfoRequest()

    seen = await client.workflow_service.get_system_info(request)

    assert seen == ("get_system_info", request), "the servers' workarounds would be bypassed"


async def test_a_tasks_stack_can_still_be_followed():
    task = asyncio.create_task(asyncio.wait_for(asyncio.Event().wait(), None))
    await asyncio.sleep(0)

    names = [frame.f_code.co_name for frame in private.awaited_frames(task)]

    task.cancel()
    assert names == ["wait_for", "wait"], "hangs would have no line"


async def test_the_java_servers_task_token_still_holds_these_four_things(tenant_harness):
    async with tenant_harness(workflows=[flows.Child], checks=[]) as kit:
        client = kit.client()
        handle = await client.start_workflow("Other", id="größe/🙂", task_queue="polled-here")
        task = await client.workflow_service.poll_workflow_task_queue(
            PollWorkflowTaskQueueRequest(
                namespace=client.namespace, task_queue=TaskQueue(name="polled-here")
            )
        )
        await handle.terminate()

    ours = workflow_task_token("default", handle.id, handle.result_run_id, task.started_event_id)
    assert ours == task.task_token, "a task that directly follows another could not be failed"


def test_no_other_package_uses_a_private_name():
    pattern = re.compile(
        r"temporalio\.bridge|temporalio[\w.]*\._[a-z]|\b(workflow|activity)\._[A-Za-z]"
        r"|TMPRL\d|_rpc_call|\.fetch_next_page =|\.create_task =|__stack_trace"
    )
    package = Path(private.__file__).parents[1]

    users = {path.parent.name for path in package.rglob("*.py") if pattern.search(path.read_text())}

    assert users == {"sdk"}


@pytest.mark.skipif(not hasattr(converter, "ExternalStorage"), reason="the SDK is too old")
async def test_a_stored_payload_is_still_marked_as_a_reference():
    class Nowhere(converter.StorageDriver):
        def name(self):
            return "nowhere"

        async def store(self, context, payloads):
            return [converter.StorageDriverClaim({}) for _ in payloads]

        async def retrieve(self, context, claims):
            raise NotImplementedError

    storage = converter.ExternalStorage(drivers=[Nowhere()], payload_size_threshold=1)
    [payload] = await converter.DataConverter(external_storage=storage).encode(["some text"])

    marks = set(payload.metadata.items())
    assert marks & set(private.STORAGE_REFERENCES), (
        "a reference would be searched as if it were data"
    )


def test_reports_and_patches_still_pass_where_we_look():
    bridge = importlib.import_module("temporalio.bridge.worker").Worker
    instance = importlib.import_module("temporalio.worker._workflow_instance")._WorkflowInstanceImpl
    assert all(hasattr(bridge, name) for name in private.REPORTS), "sizes would go unmeasured"
    assert ".poll_workflow_activation()" in sdk_source("worker._workflow"), "after_polls sees none"
    assert "self._bridge_worker =" in sdk_source("worker._worker"), "before_reports has no worker"
    assert "deprecated" in inspect.signature(instance.workflow_patch).parameters, "no `unpatched`"


def test_refusals_still_pass_where_we_look():
    activities = importlib.import_module("temporalio.worker._activity")._ActivityWorker
    execute, instance = activities._execute_activity, sdk_source("worker._workflow_instance")
    assert list(inspect.signature(execute).parameters)[1] == "start", "errors would have no task"
    for text in (private.UNREGISTERED_ACTIVITY, private.UNDECODED_ARGUMENTS):
        assert text in inspect.getsource(execute), "a caught refusal would go unreported"
    assert private.LOCAL_ACTIVITY_CHECK in instance, "watch_local_refusals has nothing to wrap"
