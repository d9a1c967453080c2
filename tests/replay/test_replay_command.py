import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import psutil
import pytest

from tenantkit.histories.store import history_json
from tenantkit.model.errors import UsageError
from tenantkit.replay import replay_histories
from tenantkit.replay.loading import load_worker
from tests.replay import flows, wiring
from tests.replay.command import ROOT, command_line, environment, invoke, results_of, run

CODE = ("--workflows", "tests.replay.flows", "--interceptor", "tests.replay.wiring:Stamping")


@pytest.fixture
def save(histories, tmp_path):
    def save(file, *names):
        texts = [
            history_json(replace(histories[name], run_id=f"{file}#{index}"))
            for index, name in enumerate(names)
        ]
        (tmp_path / "saved").mkdir(exist_ok=True)
        (tmp_path / "saved" / file).write_text("".join(texts))
        return tmp_path / "saved"

    return save


def test_json_junit_and_annotations_tell_the_same_story(save, tmp_path):
    save("a.json", "order")
    save("b.json", "routed")
    folder = save("d.json", "unstarted")
    (folder / "c.json").write_text("<html>Sign in</html>")
    junit = tmp_path / "reports" / "replay.xml"
    outcome = run(
        *("replay", folder, *CODE, "--format", "json", "--junit", junit),
        REPLAY_TEST_CHANGE="queue",
        REPLAY_TEST_NOISE="noise from the user's code",
        GITHUB_ACTIONS="true",
    )
    results = results_of(outcome)
    assert outcome.returncode == 1
    assert [r["status"] for r in results] == ["drift", "ok", "unreadable", "inconclusive"]
    [finding] = results[0]["findings"]
    assert (finding["code"], finding["event_id"]) == ("replay/queue-drift", 5)
    file, line = finding["location"].split(":")
    assert f"::error file={file},line={line},title=replay/queue-drift::" in outcome.stderr
    assert "noise from the user's code" in outcome.stderr
    suite = ElementTree.parse(junit).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "1"]
    assert flows.SECRET not in outcome.stdout + outcome.stderr + junit.read_text()


def test_equal_failures_are_told_once_and_values_stay_hidden(save):
    folder = save("many.json", *["order"] * 30)
    outcome = run("replay", folder, *CODE, REPLAY_TEST_CHANGE="raise")
    assert outcome.returncode == 1
    assert outcome.stdout.count("replay/workflow-error") == 1
    assert "30 histories: 30 nondeterministic" in outcome.stdout
    assert (flows.SECRET in outcome.stdout, outcome.stderr) == (False, "")


def test_defaults_and_accepted_drift_come_from_pyproject(save, histories, tmp_path):
    save("a.json", "encrypted-order")
    (tmp_path / "pyproject.toml").write_text(
        """
        [tool.tenantkit]
        histories = "saved"
        workflows = ["tests.replay.flows:Order"]
        data-converter = "tests.replay.wiring:encrypted"
        interceptors = ["tests.replay.wiring:Stamping"]
        [[tool.tenantkit.accept-drift]]
        step = "score"
        kind = "queue"
        reason = "scoring moved on purpose"
        """
    )
    outcome = run("replay", cwd=tmp_path, REPLAY_TEST_CHANGE="queue")
    events = len(histories["encrypted-order"].events)
    assert outcome.returncode == 0, outcome
    assert "scoring moved on purpose" in outcome.stdout
    assert f"1 ok; verified {events} of {events} events" in outcome.stdout


@pytest.mark.parametrize(
    ("change", "code"), [("die", "process-died"), ("block", "timeout|workflow-stuck")]
)
def test_a_lost_process_costs_only_its_own_history(save, change, code):
    save("a.json", "routed", "order", "routed")
    folder = save("b.json", "routed")
    arguments = "--jobs", 1, "--timeout", 1, "--format", "json"
    results = results_of(run("replay", folder, *CODE, *arguments, REPLAY_TEST_CHANGE=change))
    assert [result["status"] == "ok" for result in results] == [True, False, True, True]
    assert results[1]["findings"][0]["code"].removeprefix("replay/") in code.split("|")
    assert results[1]["workflow_id"] == "eu/order"


def test_shards_cover_each_history_once_whatever_their_jobs(save):
    save("big.json", *["routed"] * 45)
    save("one.json", "routed")
    folder = save("two.json", "routed", "routed")
    assert (folder / "big.json").stat().st_size > 128 * 1024
    shards = [
        results_of(run("replay", folder, *CODE, "--format=json", f"--shard={n}/2", f"--jobs={n}"))
        for n in (1, 2)
    ]
    ids = [result["run_id"] for shard in shards for result in shard]
    assert (len(ids), len(set(ids)), len(shards[0])) == (48, 48, 24)
    assert [r["run_id"] for r in shards[1][:3]] == ["big.json#1", "big.json#3", "big.json#5"]


def test_no_worker_outlives_a_killed_command(save):
    with subprocess.Popen(
        command_line("replay", save("a.json", "order"), *CODE, "--timeout", 100),
        cwd=ROOT,
        env=environment(REPLAY_TEST_CHANGE="block"),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as command:
        worker = psutil.Process(int(command.stdout.readline()))
        command.kill()
        try:
            command.communicate(timeout=30)  # The pipe stays open for as long as a worker lives.
        except subprocess.TimeoutExpired:
            worker.kill()
            pytest.fail("the worker outlived the command")


def test_the_python_api_works_beside_a_running_runtime(save):
    folder = save("a.json", "routed", "unstarted")
    worker = {"workflows": [flows.RoutedById, flows.Waiting], "interceptors": [wiring.Stamping()]}
    assert [r.status for r in replay_histories(folder, worker)] == ["ok", "inconclusive"]
    with pytest.raises(UsageError, match="give them as MODULE:NAME"):
        list(replay_histories(folder, worker | {"interceptors": [lambda: None]}))


def test_an_empty_folder_and_a_wrong_module_exit_2(save, tmp_path):
    (tmp_path / "empty").mkdir()
    empty = run("replay", tmp_path / "empty", *CODE)
    assert (empty.returncode, "history/none-found" in empty.stdout) == (2, True)
    wrong = run("replay", save("a.json", "order"), "--workflows", "nowhere", "--format", "json")
    assert (wrong.returncode, wrong.stdout) == (2, "")
    assert "cannot load nowhere" in wrong.stderr


@pytest.mark.parametrize("option", ["--shard=3/2", "--shard=x", "--fail-on-drift=x", "--timeout=0"])
def test_bad_options_exit_2(option, tmp_path):
    outcome = invoke("replay", tmp_path, *CODE, option)
    assert (outcome.exit_code, outcome.stderr.startswith("Error: ")) == (2, True)


def test_a_worker_is_loaded_from_names():
    worker = load_worker(
        {
            "workflows": ["tests.replay.flows:Order", "tests/replay/flows.py"],
            "worker_options": "tests.replay.recording:WORKER",
            "passthrough_modules": ["some_library"],
        }
    )
    assert sorted(worker["workflows"], key=str) == flows.WORKFLOWS
    assert isinstance(worker["interceptors"][0], wiring.Stamping)
    assert "some_library" in worker["workflow_runner"].restrictions.passthrough_modules
    for wrong, words in (
        ({"workflows": "tests.replay.knobs"}, "no class marked with @workflow.defn"),
        ({"data_converter": "tests.replay.flows:SECRET"}, "not a DataConverter"),
        ({"interceptors": ["tests.replay.flows:SECRET"]}, "not one of a worker's interceptors"),
        ({}, "no workflows to replay"),
    ):
        with pytest.raises(UsageError, match=words):
            load_worker(wrong)
