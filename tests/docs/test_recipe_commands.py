"""The recipes' commands, run by a shell as they are written."""

import asyncio
import os
import subprocess
import sysconfig

import pytest
import yaml
from temporalio import workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

from tenantkit.sdk.runtime import quiet_runtime
from tests.replay.command import ROOT, environment
from tests.tools import require_tool
from tests.upgrade.projects import committed

FLOWS = """
from temporalio import workflow

@workflow.defn
class Reminder:
    @workflow.run
    async def run(self) -> None:
        await workflow.sleep(3600)
        workflow.logger.info("due")
"""
TESTS = """
from myapp.workflows import Reminder

async def test_reminds(tenant_harness):
    async with tenant_harness(workflows=[Reminder]) as kit:
        await kit.execute_workflow(Reminder)
"""
FILES = {"myapp/__init__.py": "", "myapp/workflows.py": FLOWS, "test_reminder.py": TESTS}
TIMER = "        await workflow.sleep(3600)\n"
GITHUB, GITLAB = (
    yaml.safe_load((ROOT / "ci" / name).read_text())
    for name in ("github-actions.yml", "gitlab-ci.yml")
)


def commands(job):
    """GitHub's and GitLab's, without the lines that stand for the user's own."""
    github = [step["run"] for step in GITHUB["jobs"][job]["steps"] if "run" in step]
    return [
        [line for line in lines if not line.startswith(("pip ", "./deploy.sh"))]
        for lines in (github, GITLAB[job]["script"])
    ]


@pytest.fixture
def project(tmp_path):
    return committed(tmp_path, FILES)


def run(project, lines, **variables):
    variables |= {"TENANTKIT_CACHE": str(project.cache), "PYTEST_XDIST_AUTO_NUM_WORKERS": "1"}
    variables["XDG_CONFIG_HOME"] = str(project.cache)  # No profile of Temporal's is there.
    variables["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        ["sh", "-ec", "\n".join(lines)],
        cwd=project.root,
        env=environment(**variables),
        timeout=300,
    )
    return done.returncode


def break_it_and_commit_something_else(project):
    project.edit("myapp/workflows.py", TIMER, "")
    project.commit()
    (project.root / "README.md").touch()
    project.commit()


@pytest.mark.parametrize("job", ["test", "replay", "deploy"])
def test_both_recipes_have_the_same_commands(job):
    github, gitlab = commands(job)

    assert github == gitlab


def test_gitlab_makes_a_pipeline_for_a_merge_request():
    assert {"if": '$CI_PIPELINE_SOURCE == "merge_request_event"'} in GITLAB["workflow"]["rules"]


@pytest.mark.slow
def test_the_test_job(project):
    assert run(project, commands("test")[0]) == 0
    assert {"junit.xml", "tenantkit.html"} <= {f.name for f in project.root.glob("reports/*")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "variable"), [(0, "BASE"), (1, "CI_MERGE_REQUEST_DIFF_BASE_SHA")]
)
def test_a_breaking_commit_is_not_hidden_by_the_next(project, recipe, variable):
    check = commands("upgrade-check")[recipe]
    base = project.git("rev-parse", "HEAD").decode().strip()
    project.git("remote", "add", "origin", ".")
    break_it_and_commit_something_else(project)

    assert run(project, check, **{variable: base}) == 1

    project.git("checkout", base)
    assert run(project, commands("deploy")[recipe]) == 0
    project.git("checkout", "-")
    is_given_the_deployed_commit = f'tenantkit() {{ test "$3" = {base}; }}'
    before = {"BASE": "HEAD~1", "CI_COMMIT_BEFORE_SHA": "HEAD~1"}
    assert run(project, [is_given_the_deployed_commit, *check], **before) == 0


@workflow.defn(sandboxed=False)
class Reminder:
    """The project's, as it is deployed."""

    @workflow.run
    async def run(self) -> None:
        await workflow.sleep(3600)


async def park_a_run(client):
    async with Worker(client, task_queue="q", workflows=[Reminder]):
        handle = await client.start_workflow(Reminder.run, id="open", task_queue="q")
        async for event in handle.fetch_history_events(wait_new_event=True):
            if event.HasField("timer_started_event_attributes"):
                break
    while not (await client.count_workflows("WorkflowId='open'")).count:
        pass


@pytest.mark.slow
async def test_the_replay_job_on_a_server_with_the_newer_query_converter(project):
    async with await WorkflowEnvironment.start_local(
        dev_server_existing_path=require_tool("temporal", "temporalio-cli"),
        dev_server_log_level="never",
        dev_server_extra_args=[
            "--dynamic-config-value=system.visibilityEnableUnifiedQueryConverter=true"
        ],
        runtime=quiet_runtime(),
    ) as env:
        await asyncio.wait_for(park_a_run(env.client), 60)
        job, address = commands("replay")[0], env.client.service_client.config.target_host

        assert run(project, job, TEMPORAL_ADDRESS=address) == 0
        break_it_and_commit_something_else(project)
        assert run(project, job, TEMPORAL_ADDRESS=address) == 1
