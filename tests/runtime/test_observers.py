"""Observing is apart from controlling: it works on a server and a worker that are not ours."""

import logging
import signal
from contextlib import contextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

from tenantkit import Policy
from tenantkit.config.settings import Settings
from tenantkit.model.history import Value
from tenantkit.runtime.observers.logs import standard_logs
from tenantkit.runtime.observers.plugin import ObservingPlugin
from tenantkit.runtime.observers.protocol import observing
from tenantkit.runtime.servers.executable import find_test_server
from tenantkit.runtime.state.limits import Limits
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.compat import active_config
from tenantkit.sdk.runtime import quiet_runtime

hooks = []


@contextmanager
def a_librarys_calls(report):
    hooks.append(lambda text: report.log("library", [Value("detail", "call", text)]))
    yield
    hooks.clear()


@activity.defn
async def shout(name: str) -> str:
    activity.logger.info("shouting at %s", name)
    for hook in hooks:
        hook(name)
    return name.upper()


@workflow.defn(sandboxed=False)
class Shouter:
    @workflow.run
    async def run(self, name: str) -> str:
        return await workflow.execute_activity(
            shout, name, start_to_close_timeout=timedelta(days=1)
        )


async def test_the_observing_plugin_records_a_worker_and_changes_nothing(tenantkit_settings):
    state = ScenarioState(Policy(tenants=()), Limits())
    environment = await WorkflowEnvironment.start_time_skipping(
        test_server_existing_path=(await find_test_server(tenantkit_settings.test_server)).path,
        plugins=[ObservingPlugin(state)],
        runtime=quiet_runtime(),
    )
    async with environment:
        client = environment.client
        worker = Worker(client, task_queue="q", workflows=[Shouter], activities=[shout])
        with observing(state, [standard_logs, a_librarys_calls]):
            hooks[0]("outside any activity")
            async with worker:
                result = await client.execute_workflow(Shouter.run, "ada", id="a", task_queue="q")

    config = active_config(worker)
    assert result == "ADA"
    assert (config["workflows"], config["activities"]) == ([Shouter], [shout])
    assert [run.workflow_type for run in state.runs.by_id.values()] == ["Shouter"]
    assert [(a.call.args, a.call.result, a.call.status) for a in state.attempts.all] == [
        (("ada",), "ADA", "completed")
    ]
    messages = [*state.recorder.messages, *(line for line, _ in state.recorder.logs)]
    assert sorted((m.kind, m.name, m.workflow_id) for m in messages) == [
        ("log", "library", "a"),
        ("log", "temporalio.activity", "a"),
        ("start", "Shouter", "a"),
    ]


async def test_scenarios_that_overlap_leave_the_process_as_it_was(tenant_harness, caplog):
    caplog.set_level(logging.WARNING)
    before = (signal.getsignal(signal.SIGUSR2), logging.getLogger().level)
    parts = {"workflows": [Shouter], "activities": [shout], "settings": Settings(show_values=True)}
    first, second = (tenant_harness(**parts) for _ in range(2))
    await first.__aenter__()
    async with second:
        await first.execute_workflow(Shouter, "ada")
        await first.__aexit__(None, None, None)
        await second.execute_workflow(Shouter, "bob")

    assert (signal.getsignal(signal.SIGUSR2), logging.getLogger().level) == before
    for kit, name in ((first, "ada"), (second, "bob")):
        [line] = [message for message in kit.trace.messages if message.kind == "log"]
        assert line.values[0].data["args"] == [name]
