import pytest

from tenantkit.replay import sandboxes
from tenantkit.replay.scenario import replay_scenario
from tests.replay import knobs
from tests.replay.recording import WORKER


@pytest.fixture(autouse=True)
def no_earlier_replay():
    sandboxes._idle.clear()
    sandboxes._never_shared.clear()
    knobs.IMPORTS.clear()


async def test_unchanged_code_holds_and_says_what_it_examined(histories):
    order = histories["order"]
    verdict = await replay_scenario([order, histories["unstarted"]], WORKER)
    assert (verdict.status, verdict.findings) == ("held", ())
    assert verdict.examined == {"histories": 1, "events": len(order.events)}
    assert "no completed workflow task: 1" in verdict.notes[0]


async def test_nondeterminism_is_a_violation_and_nothing_is_printed(histories, edit, capfd, caplog):
    capfd.readouterr()
    for change, code in (("renamed", "nondeterminism"), ("raise", "workflow-error")):
        edit(change)
        verdict = await replay_scenario([histories["order"]], WORKER)
        assert verdict.status == "violated"
        assert [finding.code for finding in verdict.findings] == [f"replay/{code}"]
    assert tuple(capfd.readouterr()) == ("", "")
    assert caplog.records == []


async def test_even_routing_drift_only_warns(histories, edit):
    edit("queue")
    verdict = await replay_scenario([histories["order"]], WORKER)
    assert verdict.status == "held"
    assert [finding.code for finding in verdict.findings] == ["replay/queue-drift"]


async def test_a_workflow_is_imported_once_for_all_its_replays(histories, edit):
    for _ in range(2):
        verdict = await replay_scenario([histories["order"]] * 2, WORKER)
        assert (verdict.findings, verdict.examined["histories"]) == ((), 2)
    assert len(knobs.IMPORTS) == 1
    edit("renamed")
    verdict = await replay_scenario([histories["order"]], WORKER)
    assert [finding.code for finding in verdict.findings] == ["replay/nondeterminism"]


async def test_a_global_that_an_earlier_replay_changed_accuses_nobody(histories, edit):
    edit("global")
    verdict = await replay_scenario([histories["order"]] * 3, WORKER)
    assert (verdict.findings, verdict.examined["histories"]) == ((), 3)
    assert len(knobs.IMPORTS) == 3
