"""A program that follows the manual keeps working, and the files that users have stored open."""

import json
import re
import sys
from importlib import import_module
from pathlib import Path

import pytest
from click.testing import CliRunner

import tenantkit
from tenantkit.cli import main
from tenantkit.coverage.targets import read_graph
from tenantkit.histories import read_histories, read_policy
from tests.api.surface import PACKAGES, PINNED, ROOT, reference, surface

STORED = Path(__file__).with_name("stored")


def test_what_the_manual_shows_is_as_pinned():
    """Break it only where users gain. Then run `python -m tests.api.surface`."""
    assert sorted(surface()) == PINNED.read_text().splitlines()


def test_the_reference_shows_every_exported_name_and_no_other():
    exported = {f"{name}.{one}" for name in PACKAGES for one in import_module(name).__all__}

    assert set(reference()) == exported


@pytest.mark.parametrize(
    ("variable", "kind"),
    [("kit", "Harness"), ("lab", "RuleContext"), ("trace", "Trace"), ("call", "Call")],
)
def test_the_reference_shows_the_members_that_the_guides_use(variable, kind):
    guides = "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    used = set(re.findall(rf"(?<![\w/.-]){variable}\.(?!json)([a-z_]+)", guides))

    assert used
    assert used <= set(reference()[f"tenantkit.{kind}"])


def test_a_trace_of_version_1_opens_whole(tmp_path):
    trace = tenantkit.load_trace(STORED / "trace-1.json")
    tenantkit.save_trace(trace, tmp_path / "again.json")

    assert [(case.tenant, case.outcome) for case in trace.cases] == [("north", "shipped")]
    assert all([trace.runs, trace.calls, trace.messages, trace.effects, trace.faults])
    assert all([trace.decisions, trace.checkpoints, trace.canaries])
    assert tenantkit.load_trace(tmp_path / "again.json") == trace


def test_a_trace_of_version_2_opens_whole(tmp_path):
    trace = tenantkit.load_trace(STORED / "trace-2.json")
    tenantkit.save_trace(trace, tmp_path / "again.json")

    assert all([trace.queues, trace.steps, any(call.answers for call in trace.calls)])
    again, stored = (
        json.loads(p.read_text()) for p in (tmp_path / "again.json", STORED / "trace-2.json")
    )
    assert again | {"schema": 2} == stored


def test_a_recorded_history_of_version_1_opens_whole():
    [history] = read_histories([STORED / "history-1.json"])

    assert (history.workflow_id, history.namespace, history.workflow_type) == (
        "case-1",
        "ws-1",
        "Shipment",
    )
    assert len(history.events) == len(json.loads((STORED / "history-1.json").read_text())["events"])


def test_a_policy_of_version_1_opens_whole():
    policy = read_policy(STORED / "policy-1.toml")

    assert (policy.tenant(1).name, policy.tenant(1).region) == ("north", "eu")
    assert (policy.region("ws-1", "depot-eu"), policy.is_anywhere("control")) == ("eu", True)
    assert list(policy.shared) == ["Semaphore"]


def test_a_policy_of_version_2_opens_whole():
    [tenant] = read_policy(STORED / "policy-2.toml").tenants

    assert tenant == tenantkit.Tenant("north", ids=[1], parent=tenantkit.Tenant("big", ids=[100]))


def test_a_graph_of_version_1_opens_whole():
    assert "geocode" in repr(read_graph(STORED / "graph-1.toml"))


def test_results_of_version_1_are_still_what_is_written(monkeypatch):
    monkeypatch.chdir(STORED)
    monkeypatch.setattr("sys.path", list(sys.path))
    arguments = ["audit", "history-1.json", "--policy", "policy-1.toml", "--format", "json"]

    written = json.loads(CliRunner().invoke(main, arguments).stdout)

    stored = json.loads((STORED / "results-1.json").read_text())
    assert written["schema"] == stored["schema"]
    assert stored["results"][0].items() <= written["results"][0].items()


def test_a_trace_of_version_3_opens_whole(tmp_path):
    trace = tenantkit.load_trace(STORED / "trace-3.json")
    tenantkit.save_trace(trace, tmp_path / "again.json")

    assert all([trace.outside_calls, trace.destinations, trace.runs[0].events[0].values[0].sealed])
    again, stored = (
        json.loads(p.read_text()) for p in (tmp_path / "again.json", STORED / "trace-3.json")
    )
    assert again | {"schema": 3} == stored


def test_a_trace_of_version_4_opens_whole(tmp_path):
    trace = tenantkit.load_trace(STORED / "trace-4.json")
    tenantkit.save_trace(trace, tmp_path / "again.json")

    assert all(call.matched and call.values[-1].digest for call in trace.outside_calls)
    assert json.loads((tmp_path / "again.json").read_text()) | {"schema": 4} == json.loads(
        (STORED / "trace-4.json").read_text()
    )


@pytest.mark.parametrize(
    ("schema", "said"), [(5, "upgrade tenantkit"), ("3", "not a whole number"), (None, "damaged")]
)
def test_only_a_newer_trace_asks_for_an_upgrade(schema, said, tmp_path):
    document = json.loads((STORED / "trace-3.json").read_text()) | {"schema": schema}
    (tmp_path / "trace.json").write_text(json.dumps(document))

    with pytest.raises(tenantkit.UsageError, match=said):
        tenantkit.load_trace(tmp_path / "trace.json")
