"""The harness and the suites fit the workers, clients and fixtures that a repo already has."""

import asyncio
import contextlib
import dataclasses

import pytest
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tenantkit import Adapter, IsolationSuite, RecoverySuite, Tenant, UsageError
from tenantkit.histories import read_policy
from tenantkit.sdk import runtime
from tests.suites.shop import Saves, Shop, codes, save, step

ORDER = {"org": "north", "key": "1", "note": ""}
BARE = {"workflow_runner": UnsandboxedWorkflowRunner()}


async def test_several_workers_need_no_tenants(tenant_harness):
    class TwoWorkers(Adapter):
        def workers(self, client):
            yield Worker(client, task_queue="a", activities=[save])
            yield Worker(client, task_queue="b", workflows=[Saves], activities=[save], **BARE)

    async with tenant_harness(TwoWorkers()) as kit:
        assert await kit.execute_workflow(Saves, ORDER) == "done"
    with pytest.raises(UsageError, match="`tenants` must be"):
        codes(RecoverySuite, TwoWorkers(), "failure_before")


async def test_a_test_may_bring_its_own_worker_late(tenant_harness):
    async with tenant_harness() as kit:
        client = kit.client()
        handle = await client.start_workflow(Saves.run, ORDER, id="1", task_queue="q")
        async with Worker(client, task_queue="q", workflows=[Saves], activities=[save], **BARE):
            assert await handle.result() == "done"
    assert [verdict.check for verdict in kit.verdicts] == ["replay"]


def test_a_harness_in_a_fixture_fails_fast(pytester):
    pytester.makeini("[pytest]\nasyncio_mode = auto")
    pytester.makepyfile("""
        import asyncio, pytest
        from tests.suites.shop import Saves

        @pytest.fixture
        async def client(tenant_harness):
            async with tenant_harness(workflows=[Saves]) as kit:
                yield kit.client()

        WAITS = [lambda handle: handle.execute_update("x"), lambda _: asyncio.Event().wait()]

        @pytest.mark.parametrize("wait", WAITS)
        async def test_it(client, wait):
            await wait(await client.start_workflow("Unknown", id="1", task_queue="tenantkit"))
    """)
    result = pytester.runpytest_inprocess()

    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*Stuck: hang/unregistered-workflow*", "  also in  *lambda>1]"])


class Runs:
    def __init__(self, worker):
        self._worker = worker

    async def run(self):
        await self._worker.run()


class Enters:
    def __init__(self, worker):
        self._worker = worker

    async def __aenter__(self):
        await self._worker.__aenter__()

    async def __aexit__(self, *error):
        await self._worker.__aexit__(*error)


async def connect():
    return await Client.connect("temporal.invalid:7233", namespace="prod", tls=True, api_key="k")


async def main():
    async with Worker(await connect(), task_queue="q", workflows=[Saves], **BARE):
        await Worker(await connect(), task_queue="q", activities=[save]).run()


class Wrapped(Shop):
    def workers(self, client):
        return self.wrap(super().workers(client))


class RunsItsMain(Shop):
    redirect_clients = True

    async def workers(self, client):
        await main()

    async def start(self, client, case):
        return await super().start(await connect(), case)


class ReturnsWhenStopped(RunsItsMain):
    async def workers(self, client):
        with contextlib.suppress(asyncio.CancelledError):
            await main()


class NamesItsMain(RunsItsMain):
    def workers(self, client):
        return main


@pytest.mark.parametrize(
    "adapter",
    [Wrapped(wrap=Runs), Wrapped(wrap=Enters), RunsItsMain(), ReturnsWhenStopped(), NamesItsMain()],
)
def test_workers_that_the_platform_runs_are_observed_crashed_and_restarted(adapter):
    assert codes(RecoverySuite, adapter, "crash_after_each_step") == set()
    assert Client.connect == runtime.connect


@pytest.mark.parametrize(
    ("wrap", "error", "said"),
    [
        (repr, UsageError, "must return a Worker"),
        (lambda worker: [asyncio.sleep(0)], UsageError, "redirect_clients"),
        (lambda worker: Runs(None), AttributeError, "run"),
    ],
)
async def test_workers_that_cannot_run_are_refused(tenant_harness, wrap, error, said):
    with pytest.raises(error, match=said):
        await tenant_harness(Wrapped(wrap=wrap)).__aenter__()


async def test_a_redirected_client_may_not_make_a_namespace_up(tenant_harness):
    with pytest.raises(UsageError, match="'prod', which is no tenant's"):
        await tenant_harness(RunsItsMain(tenants=[Tenant("a", namespace="a")])).__aenter__()


def test_an_adapter_may_be_a_fixture(pytester):
    pytester.makepyfile("""
        import pytest, tenantkit
        from tests.suites.shop import Shop

        @pytest.fixture
        def adapter(tmp_path):
            return Shop(database=tmp_path)

        class TestFromTheModule(tenantkit.IsolationSuite):
            known_defects = [tenantkit.KnownDefect("a/b", "gone", rule="test_no_leak_at_once")]

        class TestItsOwn(tenantkit.IsolationSuite):
            @pytest.fixture
            def adapter(self):
                return Shop()
    """)
    result = pytester.runpytest_inprocess("-k", "at_once or defects")

    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*suite/defect-gone*"])


@workflow.defn
class UsesLimits:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step(save, order)
        await step("check_limits", {"organisation": order["limits_of"]})


BIG, SMALL = Tenant("big", ids=[100]), Tenant("small", ids=[200])


@pytest.mark.parametrize(
    ("limits_of", "found"),
    [
        (lambda tenant: tenant.parent.ids[0], set()),
        (lambda tenant: 100, {"isolation/foreign-identity"}),
        (lambda tenant: 300, {"isolation/unknown-tenant"}),
    ],
)
def test_a_step_that_carries_only_an_organisations_id_is_checked(limits_of, found):
    class Nested(Shop):
        tenants = [Tenant("north", parent=BIG), Tenant("east", parent=BIG)]
        tenants += [Tenant("south", parent=SMALL)]
        tenant_of = ["input:0.org", "input:0.organisation"]

        def stubs(self, kit):
            kit.stub("check_limits", external=True).returns()

        async def start(self, client, case):
            options = {"limits_of": limits_of(case.tenant)}
            return await super().start(client, dataclasses.replace(case, options=options))

    assert codes(IsolationSuite, Nested(UsesLimits), "one_after_another") == found


@pytest.mark.parametrize(
    ("parent", "said"), [("a", "its own parent"), ("b", r"needs a \[tenants.b")]
)
def test_a_policys_parents_must_exist_and_form_no_circle(tmp_path, parent, said):
    (tmp_path / "p.toml").write_text(f'tenant = "namespace"\n[tenants.a]\nparent = "{parent}"')

    with pytest.raises(UsageError, match=said):
        read_policy(tmp_path / "p.toml")
