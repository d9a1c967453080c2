import pytest

from tenantkit import Settings, UsageError
from tenantkit.suites.engine.suite import KnownDefect
from tenantkit.suites.explorer.suite import ExplorerSuite
from tests.platforms.shipping.full_adapter import Platform as Shipping
from tests.suites.parcels import Parcels, Scan


def explore(adapter, *, only=None, **settings):
    """The explorer's own verdict, and every failing finding. `only` keeps a test short."""
    if only:
        settings["rules_out"] = lambda self, path: not all(c.step in only for c in path)
    suite = type("Suite", (ExplorerSuite,), {"adapter": adapter, **settings})()
    verdicts, _ = suite.examine("test_every_branch_holds", Settings(seed=1))
    own = next(verdict for verdict in verdicts if verdict.check == "explorer")
    return own, [finding for verdict in verdicts for finding in verdict.findings if finding.fails]


def test_a_sound_platform_passes_and_is_told_what_was_not_reached():
    verdict, findings = explore(Parcels(), max_combinations=0)
    assert findings == []
    assert verdict.examined["activities"] == 6
    assert "further combinations were not" in verdict.notes[0]
    assert verdict.notes[1] == "no path reached activity recycle"


SUSPICIOUS = "scan returns suspicious=True"
BULKY = "weigh returns size=Size.BULKY"


@pytest.mark.parametrize(
    ("flaw", "only", "code", "path"),
    [
        ("enum", None, "contract/arguments", BULKY),
        ("optional", None, "hang/workflow-task-failed", "weigh returns depot=None"),
        ("crash", None, "explorer/step-crashed", BULKY),
        ("stall", None, "explorer/never-ends", BULKY),
        ("combination", ["weigh"], "contract/arguments", f"{BULKY}, then weigh returns depot=None"),
        ("undo", ["ship"], "contract/arguments", "ship fails"),
        ("leak", ["scan"], "isolation/foreign-data", SUSPICIOUS),
        ("region", ["scan"], "residency/activity", SUSPICIOUS),
        ("denial", ["scan", "review"], "contract/arguments", "review gets deny"),
        ("silence", ["scan", "review"], "contract/arguments", "review gets silence"),
        ("late", ["scan", "review"], "contract/arguments", "review gets approve late"),
    ],
)
def test_a_flaw_on_an_untested_branch_is_found_with_its_path(flaw, only, code, path):
    verdict, findings = explore(Parcels(flaw), only=only)
    assert {finding.code for finding in findings} == {code}
    assert findings[0].detail.splitlines()[0].endswith(path)
    assert verdict.notes[0].startswith("stopped at the first broken path")


def test_a_combination_that_cannot_occur_can_be_ruled_out():
    def rules_out(self, path):
        return any(c.step != "weigh" or c.kind != "result" for c in path) or any(
            c.result.size == 2 and c.result.depot is None for c in path
        )

    verdict, findings = explore(Parcels("combination"), rules_out=rules_out)
    assert findings == []
    assert verdict.examined["paths"] == 3
    assert verdict.examined["ruled out"] > 0


def test_an_answer_that_cannot_come_alone_is_tried_with_another():
    def rules_out(self, path):
        return [choice.field for choice in path] != ["size", "depot"]

    _, [finding] = explore(Parcels("enum"), rules_out=rules_out)
    assert "BULKY, then weigh returns depot=None" in finding.detail


def test_a_budget_that_runs_out_is_no_pass():
    verdict, [finding] = explore(Parcels(), max_paths=2)
    assert (verdict.status, finding.code) == ("inconclusive", "explorer/out-of-budget")
    assert SUSPICIOUS in finding.detail.splitlines()


def test_ruling_everything_out_is_no_pass():
    _, [finding] = explore(Parcels(), only=["nothing"])
    assert finding.code == "explorer/nothing-to-vary"


@pytest.mark.parametrize(
    "setting",
    [{"keep_going": True}, {"known_defects": [KnownDefect("contract/arguments", "accepted")]}],
)
def test_it_can_go_on_past_a_broken_path(setting):
    verdict, _ = explore(Parcels("enum"), only=["weigh"], max_combinations=0, **setting)
    assert verdict.examined["paths"] == 4


def test_a_review_that_is_an_activity_completed_from_outside_gets_each_answer():
    verdict, findings = explore(Shipping(), only=["review"], cases=[{"review": True}])
    assert findings == []
    assert verdict.examined["paths"] == 5


class Signed(Parcels):
    reviews = None

    @property
    def client_options(self):
        return {}

    async def finish(self, run):
        await run.signal("sign")


def test_a_case_may_wait_for_good_when_its_message_never_comes():
    verdict, findings = explore(Signed(), only=["finish"], cases=[{"needs_signature": True}])
    assert findings == []
    assert verdict.notes[-1].startswith("waits forever when")
    assert verdict.notes[-1].endswith("finish gets silence")


@pytest.mark.slow
def test_an_ordinary_case_that_never_ends_is_no_pass():
    _, findings = explore(Parcels(), cases=[{"needs_signature": True}])
    assert [finding.code for finding in findings] == ["suite/no-clean-run"]


def test_an_adapter_that_knows_only_the_usual_result_gives_a_finding():
    class Narrow(Parcels):
        def outcome(self, result):
            return {"ok": "shipped"}[result]

    _, [finding] = explore(Narrow(), only=["ship"])
    assert finding.code == "explorer/adapter-error"
    assert "ship fails" in finding.detail


def test_a_choice_that_was_never_made_is_no_pass():
    scans = iter([Scan(suspicious=True)])

    class Fickle(Parcels):
        def stubs(self, kit):
            kit.stub("scan").returns(next(scans, Scan()))

    _, [finding] = explore(Fickle(), only=["inspect"])
    assert finding.code == "explorer/not-repeatable"
    assert finding.message.endswith("inspect fails")


def test_wrong_settings_are_all_named():
    with pytest.raises(UsageError, match=r"(?s)`cases`.*max_paths.*max_combinations"):
        explore(Parcels(), max_paths=0, max_combinations=-1, cases={"a": 1})
