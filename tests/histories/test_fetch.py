"""Against a real dev server."""

import asyncio
import os
import socket

import pytest

from tenantkit.histories import History, fetch_histories, read_histories
from tests.histories.tls import mutual_tls_proxy
from tests.replay import flows
from tests.replay.command import invoke
from tests.replay.recording import DATA, start_server, workers

IDS = ["../../etc/passwd", "Case", "case", "CON", "é/\"'\x1b" + "x" * 400]


@pytest.fixture(scope="module")
def cluster():
    """Five orders. Each has a child and continues as new, which makes three runs."""
    with asyncio.Runner() as runner:
        env = runner.run(start_server("dev"))
        try:
            runner.run(asyncio.wait_for(_place_orders(env.client), 60))
            yield runner, env.client
        finally:
            runner.run(env.shutdown())


async def _place_orders(client):
    async with workers(client):
        await asyncio.gather(
            *(client.execute_workflow(flows.Order.run, DATA, id=i, task_queue="eu") for i in IDS)
        )
    await _until_listed(client, "ExecutionStatus!='Running'", 3 * len(IDS))


async def _until_listed(client, query, count):
    while (await client.count_workflows(query)).count < count:
        pass


@pytest.fixture
def fetch(cluster, tmp_path):
    def fetch(query, *options, **variables):
        variables = {
            "TEMPORAL_ADDRESS": cluster[1].service_client.config.target_host,
            "TEMPORAL_CONFIG_FILE": os.devnull,
            **dict.fromkeys(("TEMPORAL_NAMESPACE", "TEMPORAL_API_KEY", "TEMPORAL_PROFILE")),
        } | variables
        return invoke("fetch", "--query", query, "--out", tmp_path / "out", *options, **variables)

    return fetch


def test_it_follows_runs_names_files_safely_and_resumes(fetch, tmp_path):
    query = "WorkflowType='Order' AND ExecutionStatus='Completed'"
    assert "5 saved, 0 already there" in fetch(query, "--no-follow").stdout
    assert "10 saved, 5 already there" in fetch(query).stdout
    files = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert len({file.name.lower() for file in files}) == 15
    assert all(file.name.isascii() and len(file.name) < 110 for file in files)
    files[0].unlink()
    files[1].write_text(files[1].read_text()[:100])
    assert "2 saved, 13 already there" in fetch(query).stdout
    histories = list(read_histories(tmp_path / "out"))
    assert all(isinstance(h, History) and h.namespace == "default" for h in histories)
    assert {h.workflow_id for h in histories if h.workflow_type == "Order"} == set(IDS)


def test_it_pages_through_matches_and_events(cluster, tmp_path):
    runner, client = cluster

    async def fetched(**options):
        runs = fetch_histories(client, "WorkflowType='Order'", tmp_path, follow=False, **options)
        return [run async for run in runs]

    assert len(runner.run(fetched(page_size=2, limit=3))) == 3
    assert len(runner.run(fetched(page_size=2))) == 10
    endings = [history.events[-1].WhichOneof("attributes") for history in read_histories(tmp_path)]
    assert all(ending.startswith("workflow_execution_co") for ending in endings)


def test_an_open_run_is_fetched_again(cluster, fetch, tmp_path):
    runner, client = cluster
    handle = runner.run(client.start_workflow("Idle", id="idle", task_queue="nobody"))
    runner.run(asyncio.wait_for(_until_listed(client, "WorkflowType='Idle'", 1), 30))
    assert "1 saved" in fetch("WorkflowType='Idle'").stdout
    runner.run(handle.terminate())
    assert "1 saved" in fetch("WorkflowType='Idle'").stdout
    assert [len(history.events) for history in read_histories(tmp_path / "out")] == [3]


def test_each_failure_exits_2_with_its_cause(fetch, tmp_path):
    every = "WorkflowType='Order'"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = f"127.0.0.1:{closed.getsockname()[1]}"
        for outcome, words in (
            (fetch("WorkflowType='Nothing'"), "matched no run"),
            (fetch("Nonsense ="), "rejected the query"),
            (fetch(every, TEMPORAL_NAMESPACE="missing"), "namespace missing"),
            (fetch(every, "--address", nobody), f"cannot connect to {nobody}"),
            (fetch(every, "--tls"), "does not speak TLS"),
            (fetch(every, "--api-key", "hush"), "does not speak TLS"),
            (fetch(every, "--tls-ca-path", tmp_path / "missing.pem"), "missing.pem"),
        ):
            assert (outcome.exit_code, outcome.stdout) == (2, "")
            assert words in outcome.stderr
            assert "hush" not in outcome.stderr
            assert "tonic" not in outcome.stderr
    assert (
        "1 saved" in fetch(every, "--api-key=hush", "--no-tls", "--limit=1", "--no-follow").stdout
    )


def test_it_connects_with_mutual_tls(cluster, fetch, tmp_path):
    runner, client = cluster
    pem = tmp_path / "identity.pem"

    async def attempts():
        async with mutual_tls_proxy(client.service_client.config.target_host, pem) as address:
            common = "WorkflowType='Order'", "--limit=1", "--address", address, "--tls"
            trust = "--tls-ca-path", pem, "--tls-server-name", "temporal.test"
            identity = "--tls-cert-path", pem, "--tls-key-path", pem
            return [
                await asyncio.to_thread(fetch, *common, *more) for more in ((), trust + identity)
            ]

    untrusting, complete = runner.run(attempts())
    assert (untrusting.exit_code, "TLS handshake failed" in untrusting.stderr) == (2, True)
    assert "3 saved" in complete.stdout
