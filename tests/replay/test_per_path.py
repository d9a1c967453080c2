"""`replay --per-path`."""

from collections import Counter
from dataclasses import replace

import pytest

from tenantkit.histories.store import history_json
from tests.replay.command import results_of, run

CODE = ("--workflows", "tests.replay.flows", "--interceptor", "tests.replay.wiring:Stamping")


@pytest.fixture
def folder(histories, tmp_path):
    """Ten runs of one path, half of them in one file, and one run of another."""
    texts = [history_json(replace(histories["order"], run_id=f"run-{n}")) for n in range(10)]
    (tmp_path / "joined.json").write_text("".join(texts[:5]))
    for number, text in enumerate(texts[5:]):
        (tmp_path / f"{number}.json").write_text(text)
    (tmp_path / "rare.json").write_text(history_json(histories["routed"]))
    return tmp_path


def fates(*outcomes):
    results = [result for outcome in outcomes for result in results_of(outcome)]
    return Counter(r["findings"][0]["code"] if r["findings"] else r["status"] for r in results)


def test_each_path_is_replayed_and_the_rest_is_counted(folder):
    outcome = run("replay", folder, *CODE, "--per-path", 2)

    assert outcome.returncode == 0
    assert "left out by --per-path: 2 other histories that took the same path" in outcome.stdout
    assert "11 histories: 8 not replayed, 3 ok" in outcome.stdout


def test_a_change_and_a_damaged_file_still_fail(folder):
    (folder / "cut.json").write_text((folder / "0.json").read_text()[:900])

    outcome = run(
        *("replay", folder, *CODE, "--per-path", 1, "--format", "json"), REPLAY_TEST_CHANGE="queue"
    )

    assert outcome.returncode == 1
    expected = {"replay/queue-drift": 1, "ok": 1, "replay/left-out": 9, "history/cut-off": 1}
    assert fates(outcome) == expected


@pytest.mark.slow
def test_shards_agree_on_what_is_left_out(folder):
    options = (*CODE, "--per-path", 4, "--format", "json", "--shard")

    shards = [run("replay", folder, *options, f"{number}/2") for number in (1, 2)]

    assert fates(*shards) == {"ok": 5, "replay/left-out": 6}


def test_another_task_queue_makes_another_path(folder):
    moved = (folder / "0.json").read_text().replace('"eu', '"us')
    (folder / "0.json").unlink()
    (folder / "moved.json").write_text(moved)

    outcome = run("replay", folder, *CODE, "--per-path", 1, "--format", "json")

    assert fates(outcome)["replay/left-out"] == 8
