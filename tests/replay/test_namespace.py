"""The recipe's `fetch` and `replay`, on a real namespace with runs of every kind."""

import asyncio
import re
import shlex
from datetime import timedelta

import pytest
from temporalio import workflow
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice import v1 as api
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.service import RPCError
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker, WorkerDeploymentConfig

from tenantkit.histories import read_histories
from tenantkit.sdk.runtime import quiet_runtime
from tests.replay.command import ROOT, invoke, results_of, run
from tests.tools import require_tool

[RECIPE] = re.findall(r"tenantkit fetch (.*) --out", (ROOT / "ci/github-actions.yml").read_text())
OPEN = shlex.split(RECIPE)[1]


@workflow.defn(sandboxed=False)
class Loan:
    @workflow.run
    async def run(self, waits: bool = True) -> None:
        if waits:
            await workflow.execute_child_workflow(Loan.run, False, id=workflow.info().run_id)
            self.is_asleep = True
            await workflow.sleep(timedelta(days=30))

    @workflow.query
    def asleep(self) -> bool:
        return hasattr(self, "is_asleep")


@workflow.defn(name="Loan", sandboxed=False)
class Changed:
    @workflow.run
    async def run(self, waits: bool = True) -> None:
        if waits:
            await workflow.sleep(1)


def workers(client):
    return Worker(client, task_queue="q", workflows=[Loan])


async def asleep(client, name, queue="q"):
    handle = await client.start_workflow(Loan.run, id=name, task_queue=queue)
    while not await handle.query(Loan.asleep):
        pass
    return handle


async def populate(client):
    service, namespace = client.workflow_service, {"namespace": "default"}
    await client.start_workflow(Loan.run, id="cron", task_queue="q", cron_schedule="0 3 1 1 *")
    async with workers(client):
        await asleep(client, "plain")
        await asleep(client, "paused")
        await service.pause_workflow_execution(
            api.PauseWorkflowExecutionRequest(**namespace, workflow_id="paused", reason="test")
        )
        before = await asleep(client, "reset")
        execution = WorkflowExecution(workflow_id="reset", run_id=before.result_run_id)
        after = await service.reset_workflow_execution(
            api.ResetWorkflowExecutionRequest(
                **namespace,
                workflow_execution=execution,
                workflow_task_finish_event_id=4,
                request_id="1",
            )
        )
        while not await client.get_workflow_handle("reset").query(Loan.asleep):
            pass
    config = WorkerDeploymentConfig(
        WorkerDeploymentVersion("loans", "v1"), True, VersioningBehavior.PINNED
    )
    async with Worker(client, task_queue="v", workflows=[Loan], deployment_config=config):
        promote = api.SetWorkerDeploymentCurrentVersionRequest(
            **namespace, deployment_name="loans", build_id="v1", identity="test"
        )
        while not await succeeds(service.set_worker_deployment_current_version(promote)):  # noqa: ASYNC110
            await asyncio.sleep(0.05)  # The server learns of a version from its first poll.
        await asleep(client, "pinned", "v")
    await listed(client, OPEN, 5)
    await listed(client, 'ExecutionStatus="Paused"', 1)
    return before.result_run_id, after.run_id


async def succeeds(call):
    try:
        return await call or True
    except RPCError:
        return False


async def listed(client, query, count):
    while (await client.count_workflows(query)).count != count:
        pass


@pytest.fixture(scope="module")
def cluster():
    with asyncio.Runner() as runner:
        env = runner.run(
            WorkflowEnvironment.start_local(
                dev_server_existing_path=require_tool("temporal", "temporalio-cli"),
                dev_server_log_level="never",
                dev_server_extra_args=["--dynamic-config-value=frontend.WorkflowPauseEnabled=true"],
                runtime=quiet_runtime(),
            )
        )
        try:
            yield runner, env.client, runner.run(asyncio.wait_for(populate(env.client), 120))
        finally:
            runner.run(env.shutdown())


@pytest.fixture
def fetch(cluster, tmp_path):
    def fetch(query, *options):
        address = cluster[1].service_client.config.target_host
        empty = dict.fromkeys(("TEMPORAL_API_KEY", "TEMPORAL_NAMESPACE", "TEMPORAL_PROFILE"), "")
        arguments = "--query", query, "--out", tmp_path, "--address", address
        (tmp_path / "none.toml").touch()
        return invoke(
            "fetch", *arguments, "--config-file", tmp_path / "none.toml", *options, **empty
        )

    return fetch


def replay(folder, name, *options):
    return run("replay", folder, "--workflows", f"{__name__}:{name}", "--jobs", 1, *options)


@pytest.mark.slow
def test_the_recipe_passes_unchanged_code_and_blocks_a_breaking_change(fetch, tmp_path):
    assert fetch(OPEN).exit_code == 0

    same, changed = replay(tmp_path, "Loan"), replay(tmp_path, "Changed", "--format", "json")

    assert same.returncode == 0, same.stdout
    assert all(
        text in same.stdout for text in ("replay/pinned", "nothing-to-replay", "3 not replayed")
    )
    broken = {r["workflow_id"] for r in results_of(changed) if r["status"] == "nondeterministic"}
    assert (changed.returncode, broken) == (1, {"plain", "paused", "reset"})


def test_a_folder_of_only_such_runs_is_no_pass(fetch, tmp_path, pytester):
    fetch('WorkflowId IN ("cron", "pinned")')
    pytester.makepyfile(f"""
        import tenantkit

        class TestIt(tenantkit.ReplaySuite):
            histories = {str(tmp_path)!r}
            workflows = ["{__name__}:Loan"]
    """)

    assert replay(tmp_path, "Loan").returncode == 2
    assert replay(tmp_path, "Changed", "--worker-version", "loans.v1").returncode == 1
    pytester.runpytest_inprocess().assert_outcomes(failed=3)
    fetch('WorkflowId="plain"')
    pytester.runpytest_inprocess().assert_outcomes(passed=2, skipped=3)


@pytest.mark.parametrize("side", [0, 1])
def test_a_reset_is_followed_from_either_side_and_an_export_has_its_own_id(
    cluster, fetch, tmp_path, side
):
    runner, client, run_ids = cluster
    fetch(f'RunId="{run_ids[side]}"')
    assert {*run_ids} <= {history.run_id for history in read_histories(tmp_path)}

    export = runner.run(client.get_workflow_handle("reset").fetch_history()).to_json()
    (tmp_path / "export.json").write_text(export)
    assert next(read_histories(tmp_path / "export.json")).run_id == run_ids[1]


def test_a_saved_open_run_is_refreshed_when_it_no_longer_matches(cluster, fetch, tmp_path):
    runner, client, _ = cluster
    handle = runner.run(client.start_workflow(Loan.run, id="brief", task_queue="nobody"))
    runner.run(listed(client, 'WorkflowId="brief"', 1))
    fetch('WorkflowId="brief"')
    runner.run(handle.terminate())
    runner.run(listed(client, OPEN, 5))

    assert "1 refreshed" in fetch('WorkflowId="cron"').stdout
    [brief] = [one for one in read_histories(tmp_path) if one.workflow_id == "brief"]
    assert brief.events[-1].HasField("workflow_execution_terminated_event_attributes")
    assert fetch('WorkflowId="misspelt"').exit_code == 2


def test_a_missing_configuration_file_is_an_error(fetch, tmp_path):
    outcome = fetch(OPEN, "--config-file", tmp_path / "prod.tml")

    assert (outcome.exit_code, "does not exist" in outcome.stderr) == (2, True)


def test_replay_takes_its_settings_from_a_worker_factory_or_an_adapter(fetch, tmp_path, pytester):
    fetch('WorkflowId="plain"')
    pytester.makepyfile(f"""
        import tenantkit
        from {__name__} import workers

        class Platform(tenantkit.Adapter):
            def workers(self, client):
                return workers(client)

        class TestAdapter(tenantkit.ReplaySuite):
            histories, workers = {str(tmp_path)!r}, Platform()

        class TestFactory(tenantkit.ReplaySuite):
            histories, workers = {str(tmp_path)!r}, workers
    """)

    done = run("replay", tmp_path, "--workers", f"{__name__}:workers")

    assert (done.returncode, "2 ok" in done.stdout) == (0, True), done.stderr
    assert run("replay", tmp_path, "--workers", f"{__name__}:OPEN").returncode == 2
    pytester.runpytest_inprocess().assert_outcomes(passed=4)


def test_options_that_the_workers_would_override_are_refused(tmp_path):
    done = run("replay", tmp_path, "--workers", f"{__name__}:workers", "--passthrough", "yaml")

    assert (done.returncode, "remove the options" in done.stderr) == (2, True)
