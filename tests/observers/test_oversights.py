"""Mistakes that a passing test does not show, as the harness and watch mode each report them."""

import asyncio
import base64
import dataclasses
import uuid
import warnings
import zlib
from datetime import timedelta
from pathlib import Path

import pytest
from temporalio import activity, converter
from temporalio.api.common.v1 import Payload
from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleIntervalSpec,
    ScheduleOverlapPolicy,
    SchedulePolicy,
    ScheduleSpec,
    ScheduleState,
    ScheduleUpdate,
    WorkflowFailureError,
)
from temporalio.common import RetryPolicy
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxRestrictions

from tenantkit import CheckFailed, Policy
from tenantkit.runtime.observers.outside.credentials import credentials_of
from tenantkit.runtime.observers.unordered import ADVICE
from tenantkit.runtime.state.outgoing import Outgoing
from tenantkit.runtime.watching.session import WatchedSession
from tenantkit.sdk.compat import RawArguments
from tests.observers import oversights
from tests.observers.oversights import ACTIVITIES, Depot, Rejecting, Sandboxed
from tests.tools import require_tool

KEY = "k3y/Of+the-Depot=="
LIGHT, HEAVY = [{"grams": 5}, 0], [{"grams": 500}, 0]


def at(mark):
    lines = enumerate(Path(oversights.__file__).read_text().splitlines(), 1)
    return next(f"oversights.py:{n}" for n, line in lines if line.endswith(f"# line: {mark}"))


def told(findings):
    return [(f.code, f.fails, Path(f.location).name) for f in findings]


@pytest.fixture
def watched(tenantkit_settings):
    """Run a plan on the bare SDK, and give what watching found."""

    def watched(plan, flow=Depot, steps=ACTIVITIES, data=converter.DataConverter.default, **start):
        async def test():
            async with (
                await WorkflowEnvironment.start_time_skipping(data_converter=data) as env,
                Worker(env.client, task_queue="q", workflows=[flow], activities=steps),
            ):
                args = [plan] if plan else []
                await env.client.execute_workflow(
                    flow.run, args=args, id=uuid.uuid4().hex, task_queue="q", **start
                )

        session = WatchedSession(tenantkit_settings, Policy(), ())
        with session.installed(), asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            session.begin(tenantkit_settings, lambda finding: True)
            runner.run(test())
            [watch] = session.end(judge=True)
        return [finding for verdict in watch.verdicts for finding in verdict.findings]

    return watched


@pytest.fixture
def harnessed(tenant_harness):
    async def harnessed(plan):
        try:
            async with tenant_harness(workflows=[Depot], activities=ACTIVITIES, checks=[]) as kit:
                await kit.execute_workflow(Depot, plan)
        except CheckFailed as error:
            return list(error.findings)
        return [finding for verdict in kit.verdicts for finding in verdict.findings]

    return harnessed


REFUSED = {
    "lacked": ({"step": "wiegh"}, "hang/unregistered-activity", "Did you mean 'weigh'"),
    "type": ({"step": "weigh", "args": [{"gram": 5}, 0]}, "contract/arguments", "grams"),
    "count": ({"step": "weigh"}, "contract/arguments", "missing 1 required"),
    "untyped": ({"step": "weigh", "args": LIGHT[:1]}, "contract/arguments", "arrived as a dict"),
}


@pytest.mark.parametrize("local", [False, True], ids=["regular", "local"])
@pytest.mark.parametrize("kind", REFUSED)
def test_watching_reports_a_refusal_that_the_workflow_caught(watched, kind, local):
    plan, code, said = REFUSED[kind]
    findings = watched(plan | {"local": local})

    assert told(findings) == [(code, True, at("step"))]
    assert said in findings[0].message


@pytest.mark.parametrize("kind", REFUSED)
async def test_the_harness_reports_it_too(harnessed, kind):
    plan, code, said = REFUSED[kind]
    findings = await harnessed(plan)

    assert told(findings) == [(code, True, at("step"))]
    assert said in findings[0].message


@activity.defn(dynamic=True)
async def anything(args: RawArguments) -> None:
    raise LookupError


@pytest.mark.parametrize(
    ("plan", "steps"),
    [
        ({"step": "wiegh"}, [anything]),
        ({"step": "disown"}, ACTIVITIES),
        ({"step": "weigh", "args": [{"grams": -1}, 0]}, ACTIVITIES),
        ({"step": "weigh", "args": HEAVY, "never": ["FinalError", "TooHeavyError"]}, ACTIVITIES),
        ({"with": "safe"}, ACTIVITIES),
    ],
    ids=["dynamic", "own error", "own TypeError", "exact name", "ordered waits"],
)
def test_sound_code_is_left_alone(watched, plan, steps):
    assert watched(plan, steps=steps) == []


@pytest.mark.parametrize("way", ["wait", "task", "as_completed", "TaskGroup"])
async def test_an_unordered_call_is_a_warning_at_its_line(harnessed, way):
    assert told(await harnessed({"with": way})) == [("replay/unordered-call", False, at(way))]


@pytest.mark.parametrize("action", ["ignore", "always"])
def test_the_tests_own_warnings_and_filters_do_not_matter(watched, action):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter(action)
        findings = watched(None, flow=Sandboxed)

    assert told(findings) == [("replay/unordered-call", False, at("sandboxed"))]
    restricted = SandboxRestrictions.invalid_module_members_default.children["asyncio"].children
    is_shown = action == "always" and "TaskGroup" in restricted  # Older SDKs let it pass.
    assert sum("TaskGroup" in str(one.message) for one in seen) == is_shown


def test_every_call_that_the_sandbox_warns_of_is_known():
    def warned(matcher, name):
        if matcher.leaf_warning or "non-deterministic" in (matcher.leaf_message or ""):
            yield name.removesuffix(".__call__")
        for child, inner in matcher.children.items():
            yield from warned(inner, f"{name}.{child}".lstrip("."))

    names = set(warned(SandboxRestrictions.invalid_module_members_default, ""))

    assert {"asyncio.wait"} < names <= {f"asyncio.{name}" for name in ADVICE}


@pytest.mark.parametrize("local", [False, True], ids=["regular", "local"])
def test_a_base_class_among_the_non_retryable_types(watched, local):
    findings = watched({"step": "weigh", "args": HEAVY, "never": ["FinalError"], "local": local})

    assert told(findings) == [("option/error-still-retried", False, at("step"))]


@pytest.mark.parametrize(("listed", "count"), [("FinalError", 1), ("TooHeavyError", 0)])
async def test_a_workflows_own_retry_policy_is_read_too(tenant_harness, listed, count):
    policy = RetryPolicy(maximum_attempts=2, non_retryable_error_types=[listed])
    async with tenant_harness(workflows=[Rejecting], checks=[]) as kit:
        with pytest.raises(WorkflowFailureError):
            await kit.execute_workflow(Rejecting, retry_policy=policy)

    findings = [finding for verdict in kit.verdicts for finding in verdict.findings]
    assert told(findings) == [("option/error-still-retried", False, at("rejecting"))] * count


@pytest.mark.parametrize("limit", ["run_timeout", "execution_timeout"])
def test_a_run_timeout_on_either_side_of_the_retries(watched, limit):
    plan = {"step": "weigh", "args": LIGHT}
    short, long = (watched(plan, **{limit: timedelta(seconds=n)}) for n in (120, 121))

    assert (told(short), long) == ([("option/retries-cut-short", False, at("step"))], [])


async def test_a_schedule_is_judged_as_it_was_last_set(tenant_harness, tenantkit_settings):
    require_tool("temporal", "temporalio-cli")
    hourly = ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(hours=1))])

    def schedule(name, timeout=None, **options):
        action = ScheduleActionStartWorkflow(name, id=name, task_queue="q", run_timeout=timeout)
        return Schedule(action, hourly, state=ScheduleState(paused=True), **options)

    settings = dataclasses.replace(tenantkit_settings, server="dev")
    async with tenant_harness(workflows=[Depot], checks=[], settings=settings) as kit:
        create = kit.client().create_schedule
        await create("a", schedule("Bare"))
        await create("b", schedule("All", policy=SchedulePolicy(ScheduleOverlapPolicy.ALLOW_ALL)))
        mended = await create("c", schedule("Mended"))
        await mended.update(lambda _: ScheduleUpdate(schedule("Mended", timedelta(minutes=5))))

    [finding] = [finding for verdict in kit.verdicts for finding in verdict.findings]
    assert (finding.code, finding.step) == ("option/schedule-can-stall", "Bare")
    assert "test_oversights.py:" in finding.location


class Scrambling(converter.PayloadCodec):
    async def encode(self, payloads):
        packed = (zlib.compress(payload.SerializeToString()).hex().encode() for payload in payloads)
        return [Payload(metadata={"encoding": b"binary/scrambled"}, data=data) for data in packed]

    async def decode(self, payloads):
        unpacked = (zlib.decompress(bytes.fromhex(payload.data.decode())) for payload in payloads)
        return [Payload.FromString(data) for data in unpacked]


def test_a_credential_is_reported_only_if_the_history_shows_it(watched, eu):
    plan = {"step": "book", "args": [eu.url, KEY]}
    [finding] = watched(plan)

    assert (finding.code, finding.fails) == ("outside/credential-in-history", False)
    assert "book sends in its authorization header is also in the input of Depot" in finding.message
    assert KEY[:8] not in repr(finding)
    assert watched(plan, data=converter.DataConverter(payload_codec=Scrambling())) == []
    assert watched({"step": "book", "args": [eu.url, ""]}) == []
    assert len(eu.bodies) == 3


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "asyncpg"])
async def test_a_databases_password_is_a_credential(harnessed, postgres, driver):
    url = f"postgresql://shop:open-sesame@127.0.0.1:{postgres}/postgres"
    [finding] = await harnessed({"step": "look_up", "args": [driver, url]})

    assert "look_up sends in its database login" in finding.message


@pytest.mark.parametrize(
    ("url", "header", "body", "credentials"),
    [
        ("//ada:s%40fe@shop/", None, "", ["s@fe"]),
        ("//shop/?api_key=one&page_token=two&key=three", None, "", ["one"]),
        ("//shop/", ("X-Api-Key", "one"), "", ["one"]),
        ("//shop/", ("Authorization", f"Basic {base64.b64encode(b'one:').decode()}"), "", ["one"]),
        ("//shop/", ("Cookie", "theme=dark; sessionid=one"), "", ["one"]),
        ("//shop/", ("Idempotency-Key", "one"), '{"token": "two", "client_token": "3"}', []),
        ("//shop/", ("X-Session-Id", "one"), '{"a": {"client_secret": "two"}}', ["two"]),
        ("//shop/", None, "user=ada&password=one", ["one"]),
    ],
)
def test_what_counts_as_a_requests_credential(url, header, body, credentials):
    request = Outgoing("http", f"https:{url}", "POST", None, headers=[header] if header else [])
    request.add(body)

    assert [secret for _, secret in credentials_of(request)] == credentials
