"""What production would refuse fails a scenario, and what it would suffer from warns."""

import asyncio
import dataclasses
import threading
import zlib
from datetime import timedelta

import pytest
from temporalio import activity, converter, workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowUpdateStage

from tenantkit import CheckFailed, ServerLimits
from tenantkit.runtime.state.limits import Limits

HOUR = {"start_to_close_timeout": timedelta(hours=1)}


@activity.defn
async def echo(text: str, times: int) -> str:
    if times < 0:
        activity.heartbeat(text * -times)
    return text * times


@workflow.defn(sandboxed=False)
class Job:
    done = False

    @workflow.run
    async def run(self, plan: dict) -> None:
        text, times = "x" * plan.get("sends", 1), plan.get("gets", 0)
        options = {**HOUR, "activity_id": plan.get("id")}
        await asyncio.gather(
            *(
                workflow.execute_activity(echo, args=[text, times], **options)
                for _ in range(plan.get("steps", 1))
            )
        )
        if plan.get("waits"):
            await workflow.wait_condition(lambda: self.done)
        if plan.get("continues"):
            workflow.continue_as_new({})

    @workflow.signal
    def finish(self, count: int = 0) -> None:
        self.done = True

    @workflow.update
    async def linger(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.signal(unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON)
    async def dawdle(self) -> None:
        await workflow.wait_condition(lambda: False)


@pytest.fixture
def findings(tenant_harness, tenantkit_settings):
    async def findings(plan, act=None, limits=None, steps=(echo,), **options):
        settings = dataclasses.replace(
            tenantkit_settings, server_limits=ServerLimits(**limits or {})
        )
        kit = tenant_harness(
            workflows=[Job], activities=steps, checks=[], settings=settings, **options
        )
        try:
            async with kit:
                await (act or (lambda kit: kit.execute_workflow(Job, plan)))(kit)
        except CheckFailed as error:
            return list(error.findings)
        return [finding for verdict in kit.verdicts for finding in verdict.findings]

    return findings


@pytest.mark.parametrize(
    ("plan", "limits", "code", "said"),
    [
        ({"gets": 3_000_000}, {}, "limit/payload", "the result of echo holds 3,000,0"),
        ({"gets": 5_000_000}, {}, "limit/payload", "2,097,152 (payload-bytes)"),
        ({"gets": -3_000_000}, {}, "limit/payload", "the heartbeat of echo"),
        ({"sends": 3_000_000}, {}, "limit/payload", "Job's command for echo"),
        ({"sends": 400_000, "steps": 11}, {}, "limit/message", "and 10 more"),
        ({"id": "é" * 501}, {}, "limit/id", "has 1,002 bytes"),
        ({"note": "x" * 3_000_000}, {}, "limit/payload", "the client's request for Job"),
        ({"steps": 4}, {"pending_steps": 3}, "limit/pending", "4 pending activities"),
        ({"steps": 4}, {"history_events": 12}, "limit/history", "events of history"),
        ({"gets": 9000}, {"history_bytes": 9000}, "limit/history", "bytes of history"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_limit_fails_the_scenario_whatever_the_checks(findings, plan, limits, code, said):
    [finding] = await findings(plan, limits=limits)

    assert (finding.code, finding.severity) == (code, "violation")
    assert said in finding.message
    assert "test_production.py:" in finding.location


@pytest.mark.parametrize(
    ("plan", "limits", "found"),
    [
        ({"gets": 600_000}, {}, ["limit/payload"]),
        ({"steps": 3}, {"history_events_warning": 12}, ["limit/history"]),
        ({"steps": 3, "id": None}, {"pending_steps": 3}, []),
        ({"id": "x" * 1000, "gets": 500_000}, {}, []),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_below_a_limit_there_is_at_most_a_warning(findings, plan, limits, found):
    said = await findings(plan, limits=limits)

    assert [(f.code, f.severity) for f in said] == [(code, "warning") for code in found]


class Compressing(converter.PayloadCodec):
    async def encode(self, payloads):
        packed = (zlib.compress(payload.SerializeToString()) for payload in payloads)
        return [Payload(metadata={"encoding": b"zlib"}, data=data) for data in packed]

    async def decode(self, payloads):
        return [Payload.FromString(zlib.decompress(payload.data)) for payload in payloads]


async def test_sizes_are_taken_after_the_codec(findings):
    options = {"data_converter": converter.DataConverter(payload_codec=Compressing())}

    assert await findings({"sends": 3_000_000, "gets": 1}, client_options=options) == []


@pytest.mark.filterwarnings("ignore::temporalio.workflow.UnfinishedUpdateHandlersWarning")
@pytest.mark.parametrize(
    ("plan", "limits", "found"),
    [
        ({}, {}, {"message/handler-cut-off": "Job completed while its update handler linger"}),
        ({"continues": True}, {}, {"message/handler-cut-off": "continued as new while"}),
        ({}, {"updates_in_flight": 1}, {"limit/updates": "2 updates in flight"}),
        ({}, {"updates": 1}, {"limit/updates": "2 updates in all"}),
    ],
)
async def test_updates_that_never_end(findings, plan, limits, found):
    async def act(kit):
        run = await kit.start_workflow(Job, {"waits": True, **plan})
        for _ in range(2):
            await run.handle.start_update(Job.linger, wait_for_stage=WorkflowUpdateStage.ACCEPTED)
        await run.signal(Job.finish)
        await run.result()

    [finding] = await findings(plan, act, limits)

    assert found[finding.code] in finding.message


@pytest.mark.parametrize(
    ("signal", "said"),
    [
        (("finnish",), ["no handler has that name"]),
        (("finish", "many"), ["its arguments do not fit the handler's"]),
        (("dawdle",), []),
    ],
)
async def test_a_signal_that_nothing_took_or_decoded_warns(findings, signal, said):
    async def act(kit):
        run = await kit.start_workflow(Job, {"waits": True})
        await run.signal(*signal)
        await run.signal(Job.finish)
        await run.result()

    found = await findings({}, act, workflow_cache=0)

    assert [f.message.partition(": ")[2] for f in found] == said
    assert {(f.code, f.fails) for f in found} <= {("message/dropped-signal", False)}


async def test_an_async_activity_that_blocks_the_loop_warns(findings, monkeypatch):
    monkeypatch.setattr(Limits, "grace", 0.1)
    warned = threading.Event()

    class Warnings(list):
        def append(self, finding):
            super().append(finding)
            warned.set()

    @activity.defn(name="echo")
    async def blocking(text: str, times: int) -> str:
        warned.wait(30)
        return text

    async def act(kit):
        kit._scenario.state.recorder.warnings = Warnings()
        await kit.execute_workflow(Job, {})

    [finding] = await findings({}, act, steps=[blocking])

    assert (finding.code, finding.fails) == ("activity/blocks-loop", False)
    assert "test_production.py:" in finding.location


@pytest.mark.parametrize(("external", "found"), [(False, ["stub/hides-unregistered"]), (True, [])])
async def test_a_stub_that_hides_an_unregistered_activity_warns(findings, external, found):
    async def act(kit):
        kit.stub(echo, external=external).returns("")
        await kit.execute_workflow(Job, {})

    assert [finding.code for finding in await findings({}, act, steps=[])] == found


@workflow.defn(sandboxed=False)
class Slow:
    @workflow.run
    async def run(self, times: int) -> None:
        minute = timedelta(minutes=1)
        await workflow.execute_activity(echo, args=["x", times], heartbeat_timeout=minute, **HOUR)


@pytest.mark.parametrize(("times", "found"), [(1, ["stub/hides-no-heartbeat"]), (-1, [])])
async def test_a_stub_that_heartbeats_for_code_that_never_does_warns(tenant_harness, times, found):
    async with tenant_harness(workflows=[Slow], activities=[echo]) as kit:
        kit.stub(echo).takes(timedelta(minutes=3))
        await kit.execute_workflow(Slow, times)

    assert [finding.code for verdict in kit.verdicts for finding in verdict.findings] == found
