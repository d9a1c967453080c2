import csv
import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tenantkit import load_trace
from tenantkit.histories import read_histories
from tenantkit.histories.store import history_json
from tests.histories.shapes import SHAPES
from tests.replay import flows
from tests.replay.command import command_line, environment, invoke, results_of

STORED = Path(__file__).parents[1] / "api/stored"


def test_the_corpus_gets_its_manifests_statuses_and_counts():
    if not os.environ.get("TENANTKIT_HISTORY_CORPUS"):
        pytest.skip("set TENANTKIT_HISTORY_CORPUS to a folder of exports with a manifest.tsv")
    corpus = Path(os.environ["TENANTKIT_HISTORY_CORPUS"])
    rows = list(csv.DictReader((corpus / "manifest.tsv").read_text().splitlines(), delimiter="\t"))
    assert rows
    for row in rows:
        outcome = invoke("show", corpus / row["file"], "--format", "json")
        results = results_of(outcome)
        shown = "ok" if {result["status"] for result in results} == {"ok"} else "not ok"
        assert row["show"] in (shown, "any"), row["file"]
        assert sum(result["events"] for result in results) == int(row["events"]), row["file"]
        assert invoke("show", corpus / row["file"]).exit_code == (0 if shown == "ok" else 2)


def test_the_timeline_names_steps_and_hides_values_unless_asked(order):
    outcome = invoke("show", "-", stdin=history_json(order))
    assert outcome.exit_code == 0
    assert outcome.stdout.startswith(f"-: Order eu/order, continued, {len(order.events)} events")
    assert "score on eu" in outcome.stdout
    assert "local activity notify" in outcome.stdout
    assert flows.SECRET not in outcome.output
    assert flows.SECRET in invoke("show", "-", "--show-values", stdin=history_json(order)).stdout


@pytest.mark.parametrize("version", [1, 3, 4])
def test_a_saved_trace_is_shown_run_by_run(version):
    file = STORED / f"trace-{version}.json"
    trace = load_trace(file)

    shown, listed = invoke("show", file), invoke("show", file, "--format", "json")

    assert (shown.exit_code, listed.exit_code) == (0, 0)
    assert shown.stdout.count(f"{file}: ") == len(trace.runs) > 0
    assert shown.stdout.count("\n fault ") == len(trace.faults)
    assert [one["events"] for one in results_of(listed)] == [len(r.events) for r in trace.runs]


def test_a_damaged_trace_is_named_and_the_next_file_is_still_shown(tmp_path):
    text = (STORED / "trace-4.json").read_text()
    (tmp_path / "a.json").write_text(text[:500])
    (tmp_path / "b.json").write_text(text)

    outcome = invoke("show", tmp_path)

    assert outcome.exit_code == 2
    assert "cannot be read as a trace" in outcome.stdout
    assert "WorkflowExecutionStarted" in outcome.stdout


def test_where_a_history_is_needed_a_trace_is_called_one():
    [problem] = read_histories(STORED / "trace-4.json")

    assert "it is a saved trace" in problem.message


def test_a_readable_export_says_that_it_is_one(order):
    assert '"readable" export' in invoke("show", "-", stdin=SHAPES["readable"](order)).stdout


def test_hostile_text_stays_text(order, tmp_path):
    hostile = "\x1b[2J\n::error::<b>&\x00\uffff"
    (tmp_path / "a.json").write_text(history_json(replace(order, workflow_id=hostile)))
    (tmp_path / "b<&\x1b,\n.json").write_text("[")
    junit = tmp_path / ".junit.xml"
    outcome = invoke("show", tmp_path, "--junit", junit, GITHUB_ACTIONS="true")
    assert outcome.exit_code == 2
    assert "\x1b" not in outcome.output
    [annotation] = [line for line in outcome.stdout.splitlines() if line.startswith("::")]
    assert "b<&\\x1b%2C\\n.json,title=history/cut-off::" in annotation
    assert len(ElementTree.parse(junit).findall(".//testcase")) == 2
    assert results_of(invoke("show", tmp_path, "--format=json"))[0]["workflow_id"] == hostile


def test_a_terminal_gets_progress_and_the_results_stay_clean(order):
    screen, terminal = pytest.importorskip("pty").openpty()
    command = command_line("show", "-", "--format=json")
    text = history_json(order).encode()
    output = subprocess.check_output(command, input=text, stderr=terminal, env=environment())
    os.close(terminal)
    with open(screen, "rb", buffering=0) as drawn:
        assert b"show: 1 done" in drawn.read(1000)
    assert json.loads(output)["results"][0]["status"] == "ok"
