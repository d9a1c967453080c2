"""Deploys that must fail the gate, and correct ones that must pass it, on real histories."""

import asyncio
import contextlib
import dataclasses
import importlib
import json
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from pydantic import BaseModel, Field, ValidationError
from temporalio import activity, common, converter, workflow
from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import WorkflowHistory
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from tenantkit import Stuck
from tenantkit.histories import read_histories
from tenantkit.histories.store import history_json
from tenantkit.replay import AcceptedDrift, ReplayGate, ReplayRules, drift
from tenantkit.sdk.private import Command
from tests.replay.wiring import Encrypting
from tests.tools import require_tool

HOUR = timedelta(hours=1)
NOW = {}


@pytest.fixture(autouse=True)
def _unchanged():
    NOW.clear()


@pytest.fixture
def on_dev(tenantkit_settings):
    require_tool("temporal", "temporalio-cli")
    return dataclasses.replace(tenantkit_settings, server="dev")


async def replay(history, *flows, rules=None, **worker):
    async with ReplayGate({"workflows": flows, **worker}, ReplayRules(**rules or {})) as gate:
        return await gate.replay(history)


def found(result):
    return [(f.code.removeprefix("replay/"), f.severity) for f in result.findings]


@dataclasses.dataclass
class Hold:
    reason: str


@dataclasses.dataclass
class SignedHold:
    reason: str
    officer: str


def payout(signal="hold", takes=Hold, update="confirm"):
    async def run(self) -> None:
        await workflow.sleep(timedelta(days=1))

    def hold(self, hold) -> None: ...

    def confirm(self) -> None: ...

    hold.__annotations__["hold"], run.__qualname__ = takes, "Payout.run"
    members = {"run": workflow.run(run), "hold": workflow.signal(name=signal)(hold)}
    members["confirm"] = workflow.update(name=update)(confirm)
    return workflow.defn(sandboxed=False)(type("Payout", (), members))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"signal": "freeze"}, [("dropped-signal", "violation")]),
        ({"takes": SignedHold}, [("dropped-signal", "violation")]),
        ({"update": "approve"}, [("dropped-update", "violation")]),
    ],
)
async def test_a_recorded_message_that_the_code_drops(tenant_harness, change, expected):
    async with tenant_harness(workflows=[payout()], checks=[]) as kit:
        run = await kit.start_workflow("Payout")
        await run.signal("hold", Hold("fraud"))
        await run.update("confirm")

    assert found(await replay(kit.histories[0], payout(**change))) == expected
    accept = [AcceptedDrift(step="hold", kind="dropped-signal", reason="it never had a handler")]
    accepted = await replay(kit.histories[0], payout(**change), rules={"accept": accept})
    assert found(accepted) == (expected if "update" in change else [])


@activity.defn
async def find_plan(hold: Hold) -> str:
    return "legacy"


@workflow.defn(sandboxed=False)
class Invoice:
    @workflow.run
    async def run(self) -> int:
        plan = await workflow.execute_activity(find_plan, Hold("x"), start_to_close_timeout=HOUR)
        if NOW.get("fixed") and workflow.patched("legacy-plans"):
            await workflow.execute_local_activity(find_plan, Hold("x"), start_to_close_timeout=HOUR)
            return 0
        return {"basic": 10}[plan]


@pytest.mark.parametrize("server", ["time-skipping", "dev"])
async def test_a_stuck_runs_crash_is_reproduced_and_a_fix_shown_to_work(
    tenant_harness, request, server
):
    settings = request.getfixturevalue("on_dev" if server == "dev" else "tenantkit_settings")
    kit = tenant_harness(workflows=[Invoice], activities=[find_plan], settings=settings)
    with pytest.raises(Stuck):
        async with kit:
            await kit.execute_workflow(Invoice)

    [crash] = (await replay(kit.histories[0], Invoice)).findings
    NOW["fixed"] = True
    fixed = await replay(kit.histories[0], Invoice)

    assert "still raises KeyError" in crash.message
    assert "test_deploys.py" in crash.location
    assert (fixed.status, "no longer fails" in fixed.notes[0]) == ("ok", True)


async def test_a_pending_step_that_no_longer_takes_its_arguments(tenant_harness):
    @activity.defn(name="find_plan")
    async def signed(hold: SignedHold) -> str: ...

    async with tenant_harness(workflows=[Invoice], activities=[find_plan]) as kit:
        kit.stub(find_plan).holds()
        await (await kit.start_workflow(Invoice)).reaches(find_plan)

    assert found(await replay(kit.histories[0], Invoice, activities=[find_plan])) == []
    after = await replay(kit.histories[0], Invoice, activities=[signed])
    assert found(after) == [("pending-step", "violation")]


async def test_a_pending_step_is_decoded_in_the_namespace_that_was_given(tenant_harness):
    @activity.defn(name="find_plan")
    async def signed(hold: SignedHold) -> str: ...

    codec = {"data_converter": converter.DataConverter(payload_codec=Encrypting("key"))}
    kit = tenant_harness(workflows=[Invoice], activities=[find_plan], client_options=codec)
    async with kit:
        kit.stub(find_plan).holds()
        await (await kit.start_workflow(Invoice)).reaches(find_plan)
    export, given = dataclasses.replace(kit.histories[0], namespace=""), {"namespace": "default"}

    result = await replay(export, Invoice, rules=given, activities=[signed], **codec)

    assert found(result) == [("pending-step", "violation")]


@workflow.defn(sandboxed=False)
class Does:
    @workflow.run
    async def run(self, how: str) -> dict | None:
        if how == "nexus":
            bureau = workflow.create_nexus_client(service="Bureau", endpoint="bureau")
            await bureau.execute_operation("pull", how, **NOW)
        elif how == "continue":
            workflow.continue_as_new("end", **NOW)
        elif how == "child":
            await workflow.start_child_workflow(Does.run, "end", id="child", **NOW)
        elif how == "activity":
            await workflow.execute_activity("far", task_queue="far", **NOW)
        return NOW.get("result") if how == "result" else None


@pytest.fixture
def recorded(tenant_harness, on_dev):
    """The first run's history on a real server, as soon as its first task has completed."""

    async def recorded(how, **options):
        NOW.update(options)
        endpoints = {"bureau": "far"}
        async with tenant_harness(
            workflows=[Does], nexus_endpoints=endpoints, settings=on_dev, checks=[]
        ) as kit:
            client = kit.client()
            await client.operator_service.add_search_attributes(search_attributes_request())
            run = await kit.start_workflow(Does, how)
            await client.get_workflow_handle(run.workflow_id).query("__stack_trace")
            first = client.get_workflow_handle(run.workflow_id, run_id=run.handle.result_run_id)
            history = await first.fetch_history()
            for started in list(kit._scenario.state.runs.newest.values()):
                with contextlib.suppress(RPCError):
                    await client.get_workflow_handle(started.workflow_id).terminate()
        return history

    return recorded


def search_attributes_request():
    kinds = {"Due": IndexedValueType.INDEXED_VALUE_TYPE_DATETIME}
    return AddSearchAttributesRequest(namespace="default", search_attributes=kinds)


def pinned_to(build):
    return common.PinnedVersioningOverride(common.WorkerDeploymentVersion("loans", build))


@pytest.mark.parametrize(
    ("how", "option", "was", "now", "kind"),
    [
        ("nexus", "start_to_close_timeout", HOUR, 2 * HOUR, "timeouts"),
        ("nexus", "schedule_to_start_timeout", HOUR, 2 * HOUR, "timeouts"),
        ("nexus", "headers", {"Tenant-Id": "acme"}, {"Tenant-Id": "globex"}, "headers"),
        ("continue", "backoff_start_interval", HOUR, 24 * HOUR, "options"),
        ("child", "versioning_override", None, pinned_to("v2"), "options"),
    ],
)
async def test_newer_options_drift(recorded, how, option, was, now, kind):
    history = await recorded(how, **{option: was})
    assert found(await replay(history, Does)) == []

    NOW[option] = now
    result = await replay(history, Does)

    assert found(result) == [(f"{kind}-drift", "warning")]
    assert "acme" not in repr(result)


ODD_RETRIES = common.RetryPolicy(initial_interval=HOUR, non_retryable_error_types=["B", "A", "B"])
DUE = common.SearchAttributePair(
    common.SearchAttributeKey.for_datetime("Due"),
    datetime(2030, 1, 1, tzinfo=timezone(timedelta(hours=2))),
)


@pytest.mark.parametrize(
    ("how", "options"),
    [
        ("nexus", {"schedule_to_close_timeout": HOUR, "start_to_close_timeout": 9 * HOUR}),
        ("nexus", {"schedule_to_close_timeout": HOUR, "schedule_to_start_timeout": 9 * HOUR}),
        ("continue", {"task_timeout": HOUR, "run_timeout": 9 * HOUR}),
        ("continue", {"backoff_start_interval": timedelta(milliseconds=100)}),
        ("child", {"task_timeout": HOUR, "run_timeout": 9 * HOUR, "execution_timeout": HOUR}),
        ("child", {"retry_policy": ODD_RETRIES}),
        ("child", {"search_attributes": common.TypedSearchAttributes([DUE])}),
        ("activity", {"start_to_close_timeout": HOUR, "heartbeat_timeout": 9 * HOUR}),
        ("activity", {"start_to_close_timeout": 9 * HOUR, "schedule_to_close_timeout": HOUR}),
        ("activity", {"start_to_close_timeout": 99_000 * HOUR, "retry_policy": ODD_RETRIES}),
        ("activity", {"start_to_close_timeout": HOUR, "priority": common.Priority(99, "k", 5000)}),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value),
)
async def test_what_the_server_caps_or_normalises_is_no_drift(recorded, how, options):
    assert (await replay(await recorded(how, **options), Does)).findings == ()


async def test_a_sets_order_and_a_time_stamp_can_be_accepted_by_path(tenant_harness):
    NOW["result"] = {"tags": ["a", "b"], "meta": {"stamp": 1}, "balances": {"jane" + "_doe": 1}}
    async with tenant_harness(workflows=[Does]) as kit:
        await kit.execute_workflow(Does, "result")
    paths = ("result.tags (order only)", "*.stamp")
    accept = [AcceptedDrift(step="*", kind="result", path=p, reason="harmless") for p in paths]

    async def said(**changes):
        NOW["result"] = NOW["result"] | changes
        result = await replay(kit.histories[0], Does, rules={"accept": accept})
        return [finding.message for finding in result.findings]

    assert await said(tags=["b", "a"], meta={"stamp": 2}) == []
    assert await said(tags=["a", "c"]) == ["complete: result.tags.1 changed"]
    assert await said(tags=["a", "b"], balances={}) == ["complete: result.balances.* is gone"]


COMPARED = {
    "start_timer": "start_to_fire_timeout",
    "schedule_activity": "activity_id activity_type task_queue headers arguments retry_policy "
    "schedule_to_close_timeout schedule_to_start_timeout start_to_close_timeout heartbeat_timeout "
    "priority",
    "complete_workflow_execution": "result",
    "fail_workflow_execution": "failure",
    "continue_as_new_workflow_execution": "workflow_type task_queue arguments memo headers "
    "workflow_run_timeout workflow_task_timeout search_attributes initial_versioning_behavior "
    "backoff_start_interval",
    "set_patch_marker": "patch_id",
    "start_child_workflow_execution": "namespace workflow_id workflow_type task_queue input "
    "workflow_execution_timeout workflow_run_timeout workflow_task_timeout parent_close_policy "
    "workflow_id_reuse_policy retry_policy cron_schedule headers memo search_attributes priority "
    "versioning_override",
    "cancel_child_workflow_execution": "child_workflow_seq",
    "request_cancel_external_workflow_execution": "workflow_execution",
    "signal_external_workflow_execution": "workflow_execution child_workflow_id signal_name args "
    "headers",
    "schedule_local_activity": "activity_type",
    "upsert_workflow_search_attributes": "search_attributes",
    "modify_workflow_properties": "upserted_memo",
    "update_response": "protocol_instance_id accepted completed",
    "schedule_nexus_operation": "endpoint service operation input nexus_header "
    "schedule_to_close_timeout schedule_to_start_timeout start_to_close_timeout",
}
IGNORED = {
    "the SDK's replayer compares it": "*.seq set_patch_marker.deprecated",
    "no event holds it": "*.cancellation_type *.do_not_eagerly_execute respond_to_query.query_id "
    "respond_to_query.succeeded respond_to_query.failed "
    "continue_as_new_workflow_execution.retry_policy",
    "a local activity's marker holds only its type": "schedule_local_activity.*",
    "an update that is not accepted is a lost one": "update_response.rejected",
    "it is for people to read": "user_metadata.summary user_metadata.details *.reason "
    "cancel_workflow_execution.details event_group_markers.label "
    "event_group_markers.inbound_event event_group_markers.inbound_update",
    "it belongs to a form of versioning that servers have dropped": "*.versioning_intent",
}


def test_each_field_of_each_command_is_compared_or_listed_as_ignored():
    """If this fails, the SDK has a new option: compare it in drift.py, or say here why not."""
    known = {f"{command}.{f}" for command, fields in COMPARED.items() for f in fields.split()}
    known |= {field for fields in IGNORED.values() for field in fields.split()}
    commands = [command for command in Command.DESCRIPTOR.fields if command.message_type]
    fields = [(c.name, field.name) for c in commands for field in c.message_type.fields]

    assert [(c, f) for c, f in fields if not {f"{c}.{f}", f"*.{f}", f"{c}.*"} & known] == []
    source = "".join(file.read_text() for file in Path(drift.__file__).parent.glob("*.py"))
    assert [f for fields in COMPARED.values() for f in fields.split() if f not in source] == []


class Scrambling(converter.PayloadCodec):
    def __init__(self, metadata):
        self._metadata = metadata

    async def encode(self, payloads):
        return [
            Payload(metadata=self._metadata, data=p.SerializeToString()[::-1]) for p in payloads
        ]

    async def decode(self, payloads):
        return [Payload.FromString(payload.data[::-1]) for payload in payloads]


@pytest.mark.parametrize("metadata", [{}, {"key": b"1"}, {"encoding": b"json/plain"}])
async def test_a_missing_codec_is_named_whatever_it_sets(tenant_harness, tmp_path, metadata):
    options = {"data_converter": converter.DataConverter(payload_codec=Scrambling(metadata))}
    async with tenant_harness(workflows=[Does], client_options=options) as kit:
        await kit.execute_workflow(Does, "end")
    (tmp_path / "h.json").write_text(history_json(kit.histories[0]))
    [history] = read_histories(tmp_path)

    assert found(await replay(history, Does)) == [("missing-codec", "inconclusive")]
    assert found(await replay(history, Does, **options)) == []


class Job(BaseModel):
    id: str = Field(pattern=r"^job-\d+$")


@workflow.defn(sandboxed=False)
class ValidatesItsId:
    @workflow.run
    async def run(self) -> str:
        try:
            Job(id=workflow.info().workflow_id)
        except ValidationError as error:
            raise ApplicationError(str(error)) from error
        await workflow.sleep(1)
        return "order-placed"


async def test_exports_that_lack_an_id_or_are_marked_as_decoded(tenant_harness, tmp_path):
    async with tenant_harness(workflows=[ValidatesItsId]) as kit:
        run = await kit.start_workflow(ValidatesItsId, id="job-1")
        await run.result()
        sdks = await run.handle.fetch_history()
    export = sdks.to_json_dict()
    [payload] = export["events"][-1]["workflowExecutionCompletedEventAttributes"]["result"][
        "payloads"
    ]
    payload.update(
        data="order-placed", metadata=payload["metadata"] | {"encodingDecoded": "json/plain"}
    )
    (tmp_path / "h.json").write_text(json.dumps(export))
    [history] = read_histories(tmp_path)

    assert found(await replay(history, ValidatesItsId)) == [("unknown-workflow-id", "inconclusive")]
    assert found(await replay(history, ValidatesItsId, rules={"workflow_id": "job-1"})) == []
    assert (await replay(sdks, ValidatesItsId)).status == "ok"
    assert (await replay(WorkflowHistory("job-1", []), ValidatesItsId)).status == "unreadable"


async def test_a_mismatch_points_past_a_framework_and_mentions_interceptors(
    tenant_harness, tmp_path, monkeypatch
):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/napping.py").write_text(
        "from temporalio import workflow\nasync def nap():\n    await workflow.sleep(1)"
    )
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    async with tenant_harness(workflows=[Does]) as kit:
        await kit.execute_workflow(Does, "end")
    NOW["nap"] = importlib.import_module("napping").nap

    [finding] = (await replay(kit.histories[0], Naps)).findings

    assert "test_deploys.py" in finding.location
    assert "interceptors" in finding.likely


@workflow.defn(name="Does", sandboxed=False)
class Naps:
    @workflow.run
    async def run(self, how: str) -> None:
        await asyncio.gather(NOW["nap"]())
