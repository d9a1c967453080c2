"""Verdicts on real histories, from both servers."""

from dataclasses import replace
from pathlib import Path

import pytest
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from tenantkit.histories import read_histories
from tenantkit.model.errors import UsageError
from tenantkit.replay import AcceptedDrift, ReplayGate, ReplayRules
from tenantkit.replay.rules import DRIFT_KINDS
from tenantkit.report.results_text import format_result
from tenantkit.sdk.runtime import quiet_runtime
from tests.histories import shapes
from tests.replay import flows, knobs, wiring
from tests.replay.recording import WORKER

ENCRYPTED = {**WORKER, "data_converter": wiring.encrypted}
DRIFTS = [
    ("order", "queue", "queue", "activity score: task queue was eu, is now us"),
    ("order", "input", "input", "activity score: input 0.tax_id changed"),
    ("order", "timeouts", "timeouts", "start_to_close_timeout was 1m, is now 2m"),
    ("order", "retry", "retry", "maximum_attempts was unlimited, is now 2"),
    ("order", "priority", "priority", "priority_key was 2, is now 1"),
    ("order", "headers", "headers", "header tenant-id changed"),
    ("order", "timer", "timer", "duration was 10ms, is now 5s"),
    ("order", "child-queue", "queue", "child Child: task queue was eu, is now us"),
    ("order", "child-input", "input", "child Child: input 0.rate is gone"),
    ("order", "child-memo", "memo", "child Child: memo tenant changed"),
    ("order", "child-timeouts", "timeouts", "workflow_run_timeout was none, is now 1m"),
    ("order", "child-retry", "retry", "retry_policy was none, is now set"),
    ("order", "child-options", "options", "was TERMINATE, is now ABANDON"),
    ("order", "signal-target", "target", "is now other"),
    ("order", "signal-input", "input", "signal tell: input 0.rate is gone"),
    ("order", "namespace", "namespace", "namespace was default, is now elsewhere"),
    ("order", "memo", "memo", "memo stage changed"),
    ("order", "attributes", "search-attributes", "search-attribute Stage changed"),
    ("order", "next-input", "input", "continue-as-new: input 0.last changed"),
    ("order", "next-queue", "queue", "continue-as-new: task queue was eu, is now us"),
    ("order-last", "result", "result", "result.done changed"),
    ("busy", "update-result", "result", "update add: result changed"),
]


async def replay(history, worker=WORKER, **rules):
    async with ReplayGate(worker, ReplayRules(**rules)) as gate:
        return await gate.replay(history)


def codes(result):
    return [finding.code.removeprefix("replay/") for finding in result.findings]


def source_line(finding):
    file, line = finding.location.rsplit(":", 1)
    return Path(file).read_text().splitlines()[int(line) - 1]


def test_every_kind_of_drift_has_a_case():
    assert {kind for _, _, kind, _ in DRIFTS} == set(DRIFT_KINDS)


async def test_unchanged_code_raises_no_alarm(either_server):
    async with ReplayGate(WORKER) as plain, ReplayGate(ENCRYPTED) as encrypted:
        for name, history in either_server.items():
            if "unstarted" not in name:
                result = await (encrypted if "encrypted" in name else plain).replay(history)
                assert (name, result.status, result.findings) == (name, "ok", ())
                assert len(history.events) - 3 <= result.verified <= result.events


@pytest.mark.parametrize("change", ["keys", "spelled-out", "patched"])
async def test_equivalent_code_raises_no_alarm(either_server, edit, change):
    edit(change)
    for name in ("order", "open", "terminated"):
        assert (await replay(either_server[name])).status == "ok"


@pytest.mark.parametrize("prefix", ["", "encrypted-"])
async def test_each_change_is_found_as_its_own_kind(either_server, edit, prefix):
    async with ReplayGate(ENCRYPTED if prefix else WORKER) as gate:
        for name, change, kind, words in DRIFTS:
            if prefix and kind not in ("input", "memo", "result", "headers", "queue"):
                continue
            edit(change)
            result = await gate.replay(either_server[prefix + name])
            assert (change, result.status) == (change, "drift")
            assert set(codes(result)) == {f"{kind}-drift"}
            assert words in result.findings[0].message
            assert result.exit_status == (kind in ("queue", "namespace", "target"))
            assert flows.SECRET not in repr(result)


async def test_the_sdk_alone_passes_a_move_to_another_region(histories, edit):
    edit("queue")
    order = histories["order"]
    replayer = Replayer(**WORKER, runtime=quiet_runtime(), build_id="test")
    alone = await replayer.replay_workflow(WorkflowHistory(order.workflow_id, order.events))
    assert alone.replay_failure is None
    assert (await replay(order)).exit_status == 1


@pytest.mark.parametrize(
    ("name", "change", "marker"),
    [
        ("order", "queue", "# score"),
        ("order", "timer", "# timer"),
        ("order", "next-queue", "# continue"),
        ("busy", "queue", "# gather"),
    ],
)
async def test_a_finding_points_at_the_users_line(histories, edit, name, change, marker):
    edit(change)
    [finding] = (await replay(histories[name])).findings
    assert marker in source_line(finding)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("order", "added", "has activity score, but the code now asks for timer"),
        ("order", "renamed", "has activity score, but the code now asks for activity notify"),
        ("order", "removed", "has timer, which the code no longer asks for"),
        ("order", "local", "has local activity notify, but the code now asks for local activity"),
        ("open", "added", "asks for activity notify, which the history does not have"),
        ("busy", "unpatched", "has patch first"),
    ],
)
async def test_nondeterminism_is_told_in_steps(either_server, edit, name, change, words):
    edit(change)
    result = await replay(either_server[name])
    [finding] = result.findings
    assert (result.status, finding.code) == ("nondeterministic", "replay/nondeterminism")
    assert words in finding.message
    assert result.verified == finding.event_id - 1
    assert "TMPRL" not in format_result(result)


async def test_nondeterminism_shows_both_sides_the_line_and_the_remedy(histories, edit):
    edit("added")
    [finding] = (await replay(histories["order"])).findings
    heading, row = finding.detail.splitlines()[:2]
    assert heading.split() == ["event", "recorded", "|", "current"]
    assert row.split()[:7] == [">", "5", "activity", "score", "|", "timer", "1s"]
    assert "# added" in source_line(finding)
    assert "workflow.patched()" in finding.likely


async def test_nondeterminism_is_found_when_it_would_fail_the_workflow(histories, edit):
    edit("renamed")
    worker = {**WORKER, "workflow_failure_exception_types": [Exception]}
    assert codes(await replay(histories["order"], worker)) == ["nondeterminism"]


async def test_an_error_is_located_and_its_message_hidden_unless_asked_for(histories, edit):
    edit("raise")
    hidden = await replay(histories["order"])
    assert codes(hidden) == ["workflow-error"]
    assert "raise KeyError" in source_line(hidden.findings[0])
    assert flows.SECRET not in repr(hidden)
    assert flows.SECRET in format_result(await replay(histories["order"], show_values=True))


async def test_code_that_exits_loops_or_blocks_does_not_stop_the_next_history(histories, edit):
    async with ReplayGate(WORKER, ReplayRules(timeout=1)) as gate:
        try:
            for change, code in (("exit", "workflow-error"), ("block", "timeout")):
                edit(change)
                assert codes(await gate.replay(histories["order"])) in ([code], ["workflow-stuck"])
        finally:
            knobs.UNBLOCK.set()
        edit("")
        assert (await gate.replay(histories["order"])).status == "ok"
    edit("loop")
    [finding] = (await replay(histories["order"])).findings
    assert (finding.code, finding.severity) == ("replay/workflow-stuck", "violation")
    assert source_line(finding).strip() in ('while knobs.CHANGE == "loop":', "pass")


@pytest.mark.slow
@pytest.mark.parametrize("change", ["creep", "heavy"])
async def test_a_replay_that_only_creeps_accuses_nobody(histories, edit, change):
    edit(change)

    result = await replay(histories["order"])

    assert (result.status, codes(result)) == ("inconclusive", ["workflow-stuck"])


async def test_a_replay_that_is_starved_once_is_not_called_stuck(histories):
    knobs.STALLS[:] = [2.5]

    assert (await replay(histories["order"])).status == "ok"
    assert not knobs.STALLS


async def test_a_codec_that_never_answers_times_out(histories):
    codec = wiring.Silent()
    worker = {**WORKER, "data_converter": replace(wiring.encrypted, payload_codec=codec)}
    async with ReplayGate(worker, ReplayRules(timeout=0.1)) as gate:
        result = await gate.replay(histories["order"])
        codec.answer.set()
    assert (result.status, codes(result), result.verified) == ("inconclusive", ["timeout"], 0)


async def test_too_little_evidence_is_inconclusive(histories):
    for name, worker, code in (
        ("order", {"workflows": [flows.Child]}, "unregistered-type"),
        ("encrypted-order", WORKER, "missing-codec"),
        ("encrypted-order", {**WORKER, "data_converter": wiring.wrong_key}, "missing-codec"),
    ):
        result = await replay(histories[name], worker)
        assert (result.status, codes(result), result.verified) == ("inconclusive", [code], 0)
        assert result.exit_status == 2
        assert result.findings[0].likely


async def test_no_shortened_export_is_called_nondeterministic(histories, tmp_path):
    order = histories["order"]
    for count in range(1, len(order.events)):
        (tmp_path / f"{count:02}").write_bytes(
            shapes.sdk(replace(order, events=order.events[:count]))
        )
    async with ReplayGate(WORKER) as gate:
        results = [await gate.replay(history) for history in read_histories(tmp_path)]
    assert {code for result in results for code in codes(result)} == {
        "nothing-to-replay",
        "ends-early",
    }
    assert [result.status for result in results[2:5]] == ["inconclusive", "inconclusive", "ok"]


async def test_a_history_that_the_sdk_refuses_is_inconclusive(histories):
    events = [HistoryEvent.FromString(e.SerializeToString()) for e in histories["order"].events]
    for event in events:
        event.ClearField("event_time")
    async with ReplayGate(WORKER) as gate:
        result = await gate.replay(replace(histories["order"], events=events))
        assert (result.status, codes(result)) == ("inconclusive", ["refused"])
        events[3], events[4] = events[4], events[3]
        [finding] = (await gate.replay(replace(histories["order"], events=events))).findings
        assert "breaks the order of a workflow task's events" in finding.message
        assert (await gate.replay(histories["order"])).status == "ok"


@pytest.mark.parametrize(("name", "change"), [("busy", ""), ("routed", ""), ("routed", "regex")])
async def test_a_mismatch_that_a_guessed_id_explains_is_inconclusive(histories, edit, name, change):
    edit(change)
    anonymous = replace(histories[name], workflow_id="")
    result = await replay(anonymous)
    assert (result.status, codes(result)) == ("inconclusive", ["unknown-workflow-id"])
    assert (await replay(anonymous, workflow_id=f"eu/{name}")).status == "ok"


async def test_a_guessed_id_excuses_nothing_in_code_that_never_reads_it(histories, edit):
    anonymous = replace(histories["order"], workflow_id="", namespace="")
    assert (await replay(anonymous)).status == "ok"
    edit("renamed")
    assert codes(await replay(anonymous)) == ["nondeterminism"]


async def test_a_guessed_namespace_is_inconclusive_only_where_the_code_uses_it(histories, edit):
    edit("by-namespace")
    homeless = replace(histories["routed"], namespace="")
    assert codes(await replay(homeless)) == ["unknown-namespace"]
    assert (await replay(homeless, namespace="default")).status == "ok"


async def test_a_readable_export_says_so_and_drifts_only_for_real(histories, edit, tmp_path):
    for name in ("busy", "order"):
        (tmp_path / name).write_bytes(shapes.SHAPES["readable"](histories[name]))
    busy, order = read_histories(tmp_path)
    result = await replay(busy, workflow_id="eu/busy")
    assert (result.status, "readable" in result.notes[-1]) == ("ok", True)
    edit("input")
    assert codes(await replay(order)) == ["input-drift"]


async def test_a_plugin_can_bring_the_converter(histories, edit):
    edit("input")
    result = await replay(histories["encrypted-order"], {**WORKER, "plugins": [wiring.plugin]})
    assert codes(result) == ["input-drift"]


async def test_rules_choose_which_drift_fails(histories, edit):
    edit("timer")
    assert (await replay(histories["order"], fail_on_drift="input,timer")).exit_status == 1
    assert (await replay(histories["order"], fail_on_drift="all")).exit_status == 1
    edit("queue")
    assert (await replay(histories["order"], fail_on_drift="none")).exit_status == 0
    edit("headers")
    assert (await replay(histories["order"], ignore_headers=["Tenant-*"])).status == "ok"
    with pytest.raises(UsageError, match="'qeue' is not a drift kind"):
        ReplayRules(fail_on_drift="qeue")


async def test_an_accepted_change_covers_only_its_own_step(histories, edit):
    moved = AcceptedDrift(step="score", kind="queue", reason="moved on purpose", to="u*")
    edit("queue")
    result = await replay(histories["order"], accept=[moved])
    assert (result.status, "moved on purpose" in result.notes[0]) == ("ok", True)
    for other in ({"to": "asia"}, {"workflow": "Busy"}, {"kind": "input"}, {"step": "notify"}):
        assert (await replay(histories["order"], accept=[replace(moved, **other)])).exit_status == 1
    with pytest.raises(UsageError, match="needs a reason"):
        replace(moved, reason=" ")


async def test_a_workflow_that_the_sandbox_cannot_import_is_inconclusive(histories, edit):
    edit("unloadable")
    result = await replay(histories["order"])
    assert (result.status, codes(result)) == ("inconclusive", ["workflow-not-loaded"])
    unsandboxed = {**WORKER, "workflow_runner": UnsandboxedWorkflowRunner()}
    assert (await replay(histories["order"], unsandboxed)).status == "ok"
