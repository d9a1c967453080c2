"""The harness on real time: on a dev server of its own, and on a cluster that it shares."""

from dataclasses import replace

import pytest
from temporalio import activity
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from tenantkit import Fault, NeedsTimeSkipping, Settings, Stuck, UsageError
from tests.runtime import flows
from tests.runtime.flows import Approval, Parent, RunStep, RunSteps, Sleeper, Step, greet
from tests.runtime.support import DAY, EVERYTHING, Greetings, line_of, only_finding, result_of

CLUSTER = Settings(server="cluster", namespaces=("tests-a", "tests-b"))


@pytest.fixture
def on_cluster(tenant_harness, dev_server, monkeypatch):
    async def build(*args, **options):
        monkeypatch.setenv("TEMPORAL_ADDRESS", await dev_server.address())
        return tenant_harness(*args, settings=CLUSTER, **options)

    return build


@pytest.mark.usefixtures("dev_server")
async def test_the_harness_runs_on_a_dev_server(tenant_harness):
    async with tenant_harness(Greetings(), settings=Settings(server="dev")) as kit:
        kit.stub(greet, tenant="acme").raises(ConnectionError).returns("stubbed")
        acme = await kit.start("acme", steps=[Step(first_retry=0.1)])
        globex = await kit.start("globex")
        sleeper = await kit.start_workflow(Sleeper, 0.2, 1, tenant="acme")

        assert await acme.result() == ["stubbed"]
        assert globex.case.canary in (await globex.result())[0]
        assert await sleeper.result() == 1
        with pytest.raises(NeedsTimeSkipping):
            await kit.advance(DAY)
    assert {verdict.check for verdict in kit.verdicts} == {"isolation", "replay"}


async def test_stubs_and_crashes_work_on_a_cluster(on_cluster):
    async with await on_cluster(**EVERYTHING, workflow_cache=0) as kit:
        kit.stub(flows.Child).returns("stubbed")
        assert await result_of(kit, Parent, Step("Child")) == "stubbed"
        kit.inject(Fault("crash-after", greet))
        run = await kit.start_workflow(RunStep, Step(timeout=5, first_retry=0.1))

        assert await run.result() == "hello ada"
        assert [(call.status, call.task_queue) for call in run.calls()] == [
            ("timed-out", "tenantkit"),
            ("completed", "tenantkit"),
        ]


async def test_a_stuck_run_fails_with_its_line_on_a_cluster(on_cluster):
    async with await on_cluster(**EVERYTHING) as kit:
        with pytest.raises(Stuck) as caught:
            await result_of(kit, Approval, None)

    assert only_finding(caught, "hang/waits-forever").location.endswith(
        line_of("waits for approval")
    )


def living_in(*namespaces):
    platform = Greetings()
    pairs = zip(platform.tenants, namespaces, strict=True)
    platform.tenants = [replace(tenant, namespace=namespace) for tenant, namespace in pairs]
    return platform


async def test_a_scenario_keeps_to_its_namespaces(on_cluster):
    async with await on_cluster(living_in(None, "tests-b")) as kit:
        for tenant in ("acme", "globex"):
            await (await kit.start(tenant)).result()
    assert [run.namespace for run in kit.trace.runs] == ["tests-a", "tests-b"]

    with pytest.raises(UsageError, match="default, which is not set aside"):
        async with await on_cluster(living_in("tests-a", "default")):
            pass


@pytest.mark.parametrize(
    ("namespaces", "missing"), [((), "--tenantkit-namespace"), (("tests",), "TEMPORAL_ADDRESS")]
)
async def test_a_cluster_is_never_guessed(tenant_harness, namespaces, missing):
    settings = Settings(server="cluster", namespaces=namespaces)

    with pytest.raises(UsageError, match=missing):
        async with tenant_harness(**EVERYTHING, settings=settings):
            pass


async def test_no_task_crosses_to_or_from_another_worker_of_the_queue(on_cluster, dev_server):
    @activity.defn(name="greet")
    async def their_greet(name: str) -> str:
        return "theirs"

    others = await dev_server.connect("tests-a")
    steps = [Step(queue="tenantkit")] * 4
    async with await on_cluster(**EVERYTHING) as kit:
        theirs = await others.start_workflow(
            RunSteps.run, steps, id="their steps", task_queue="tenantkit"
        )
        assert await result_of(kit, RunSteps, steps) == ["hello ada"] * 4
        assert len((await theirs.fetch_history()).events) == 2

        async with Worker(
            others, task_queue="tenantkit", workflows=[RunSteps], activities=[their_greet]
        ):
            assert await result_of(kit, RunSteps, steps) == ["hello ada"] * 4
            assert await theirs.result() == ["theirs"] * 4
    assert len(kit.trace.calls) == 8


async def test_a_foreign_workflow_is_left_alone_and_the_scenarios_own_end(on_cluster, dev_server):
    others = await dev_server.connect("tests-a")
    foreign = await others.start_workflow(Approval.run, None, id="foreign", task_queue="tenantkit")

    async with await on_cluster(**EVERYTHING) as kit:
        own = await kit.start_workflow(Approval, None)
        target = kit.client().get_workflow_handle("foreign")
        for touch in (lambda: target.signal("approve"), target.cancel, target.terminate):
            with pytest.raises(UsageError, match="left alone"):
                await touch()
        with pytest.raises(UsageError, match="left alone"):
            await kit.start_workflow(Approval, None, id="foreign")

    assert len((await foreign.fetch_history()).events) == 2
    assert await status_of(others, "foreign") == WorkflowExecutionStatus.RUNNING
    assert await status_of(others, own.workflow_id) in (None, WorkflowExecutionStatus.TERMINATED)


async def test_a_scenarios_workflow_cannot_signal_a_foreign_one(on_cluster, dev_server):
    others = await dev_server.connect("tests-a")
    foreign = await others.start_workflow(Approval.run, None, id="bystander", task_queue="theirs")

    async with await on_cluster(**EVERYTHING) as kit:
        own = await kit.start_workflow(Approval, None)
        await result_of(kit, flows.Approver, own.workflow_id)
        assert await own.result() == "approved"

        with pytest.raises(UsageError, match="left alone"):
            await result_of(kit, flows.Approver, "bystander")

    assert len((await foreign.fetch_history()).events) == 2


async def status_of(client, workflow_id):
    """None once it is deleted, which the server does in its own time."""
    try:
        return (await client.get_workflow_handle(workflow_id).describe()).status
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
