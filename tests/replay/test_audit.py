import os
from dataclasses import replace

import pytest
from temporalio.api.history.v1 import HistoryEvent

from tenantkit.histories import read_policy
from tenantkit.histories.store import history_json
from tenantkit.model.errors import UsageError
from tests.replay import flows
from tests.replay.command import invoke, results_of

POLICY = """
tenant = ["header:tenant-id", "input:0.tenant"]
anywhere = ["nobody"]
[regions]
eu = ["eu*"]
us = "us"
[tenants.acme]
region = "eu"
ids = [7, "äcme"]
[tenants.globex]
region = "us"
"""


@pytest.fixture
def audit(tmp_path):
    def audit(history, *options, policy=POLICY):
        (tmp_path / "policy.toml").write_text(policy, encoding="utf-8")
        arguments = "audit", "-", "--policy", tmp_path / "policy.toml", *options
        text = invoke(*arguments, stdin=history_json(history))
        outcome = invoke(*arguments, "--format", "json", stdin=history_json(history))
        assert flows.SECRET not in text.output + outcome.output
        assert text.exit_code == outcome.exit_code
        [result] = results_of(outcome)
        return outcome.exit_code, {f["code"] for f in result["findings"]}, result

    return audit


def altered(history, field, change):
    events = [type(event).FromString(event.SerializeToString()) for event in history.events]
    change(next(getattr(event, field) for event in events if event.HasField(field)))
    return replace(history, events=events)


def test_a_clean_run_passes_with_notes_on_what_an_export_lacks(audit, either_server):
    status, codes, result = audit(either_server["busy"])
    assert (status, codes, result["status"]) == (0, set(), "ok")
    assert "child" in result["notes"][0]
    assert "local activities" in result["notes"][1]


def test_work_outside_the_region_is_a_violation(audit, histories):
    def move(activity):
        activity.task_queue.name = "us"

    moved = altered(histories["order"], "activity_task_scheduled_event_attributes", move)
    status, codes, result = audit(moved)
    assert (status, codes, result["status"]) == (1, {"residency/activity"}, "violated")
    assert result["findings"][0]["event_id"] == 5


@pytest.mark.parametrize(
    "step",
    [
        "activity_task_scheduled",
        "start_child_workflow_execution_initiated",
        "signal_external_workflow_execution_initiated",
    ],
)
def test_another_tenants_identity_is_a_violation(audit, histories, step):
    def swap(attributes):
        payload = attributes.input.payloads[0]
        payload.data = payload.data.replace(b"acme", b"globex")

    mixed = altered(histories["order"], f"{step}_event_attributes", swap)
    assert audit(mixed)[:2] == (1, {"isolation/foreign-identity"})


def test_the_unknown_and_the_undecodable_are_no_pass(audit, histories):
    order, encrypted = histories["order"], histories["encrypted-order"]
    status, codes, _ = audit(order, policy=POLICY.replace("acme", "initech"))
    assert (status, "isolation/unknown-tenant" in codes) == (2, True)
    assert audit(order, policy=POLICY.replace("eu*", "other"))[:2] == (
        2,
        {"residency/unknown-queue"},
    )
    overlapping = POLICY.replace('us = "us"', 'us = "*"')
    assert audit(order, policy=overlapping)[:2] == (2, {"audit/ambiguous-queue"})
    status, codes, _ = audit(encrypted)
    assert (status, "isolation/unreadable-payload" in codes) == (2, True)
    assert audit(encrypted, "--data-converter", "tests.replay.wiring:encrypted")[:2] == (0, set())


def test_a_codec_that_never_answers_is_no_pass(audit, histories, monkeypatch):
    monkeypatch.setattr("tenantkit.histories.decoding._SECONDS", 0)
    outcome = audit(histories["order-last"], "--data-converter", "tests.replay.wiring:Silent")
    assert outcome[:2] == (2, {"audit/timeout"})


@pytest.mark.parametrize("command", [["show", "--show-values"], ["spans"]])
def test_no_command_hangs_on_a_codec_that_never_answers(command, histories, monkeypatch):
    monkeypatch.setattr("tenantkit.histories.decoding._SECONDS", 0)
    codec = ["--data-converter", "tests.replay.wiring:Silent"]

    done = invoke(*command, "-", *codec, stdin=history_json(histories["order-last"]))

    assert (done.exit_code, "the codec did not finish decoding" in done.output) == (2, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_policy_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "policy").write_bytes(POLICY.replace("\n", newline).encode(encoding))
    policy = read_policy(tmp_path / "policy")
    assert policy.tenant("äcme") is policy.tenant(7) is policy.tenants[0]
    assert policy.region("", "us") == "us"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("anywhere", "anywere", "unknown key 'anywere'; did you mean 'anywhere'"),
        ('region = "us"', 'region = "asia"', "globex's region 'asia' is not under"),
        ('region = "us"', "ids = [7]", "acme and globex both have the id '7'"),
        ("input:0.", "input:", "must begin with the argument's position"),
        ('us = "us"', "us = 5", "us must be a list of strings"),
        ("[regions]", "[regions", r"not valid TOML.*line 4"),
        ("tenant = ", "format = 3\ntenant = ", "has format 3"),
        ("tenant = ", "shared = ", "must say where tenant ids are found"),
    ],
)
def test_a_mistake_in_a_policy_is_named(tmp_path, old, new, words):
    (tmp_path / "policy").write_text(POLICY.replace(old, new), encoding="utf-8")
    with pytest.raises(UsageError, match=words):
        read_policy(tmp_path / "policy")


def test_what_matched_no_history_is_named_at_the_end(either_server, tmp_path):
    policy = POLICY.replace("input:0.tenant", "input:0.tenannt")
    (tmp_path / "policy.toml").write_text(policy, encoding="utf-8")

    arguments = "audit", "-", "--policy", tmp_path / "policy.toml"
    warnings = invoke(*arguments, stdin=history_json(either_server["busy"])).stderr

    assert "the locator 'input:0.tenannt' matched nothing" in warnings
    assert "the queue glob 'us' of us matched nothing" in warnings
    assert "'eu*'" not in warnings


def test_a_broad_anywhere_does_not_swallow_a_regions_queues(audit, either_server):
    policy = POLICY.replace('["nobody"]', '["*"]').replace('region = "eu"', 'region = "us"')
    status, codes, _ = audit(either_server["busy"], policy=policy)
    assert (status, "residency/workflow" in codes) == (1, True)


def test_a_run_in_another_tenants_namespace_is_a_violation(audit, either_server):
    policy = POLICY + 'namespace = "globex-only"\n'
    history = replace(either_server["busy"], namespace="globex-only")
    status, codes, _ = audit(history, policy=policy)
    assert (status, "isolation/foreign-namespace" in codes) == (1, True)


LOCATORS = 'tenant = ["header:tenant-id", "input:0.tenant"]\n'
REGIONS = '[regions]\neu = ["eu*", "nobody"]\nus = "us"\n'


def region_of(tenant):
    return os.environ.get("REGION_OF_" + tenant.upper())


def test_isolation_needs_only_locators(audit, histories):
    def name_another(step):
        step.header.fields["tenant-id"].data = b'"initech"'

    mixed = altered(histories["busy"], "activity_task_scheduled_event_attributes", name_another)

    assert audit(histories["busy"], policy=LOCATORS)[:2] == (0, set())
    assert audit(mixed, policy=LOCATORS)[:2] == (1, {"isolation/foreign-identity"})


@pytest.mark.parametrize(("region", "status"), [("eu", 0), ("us", 1), (None, 2)])
def test_regions_may_come_from_a_csv_file_or_a_function(
    audit, histories, tmp_path, monkeypatch, region, status
):
    rows = [f"tenant-{number},eu,{number}" for number in range(5000)]
    rows += [f"acme,{region},"] * bool(region)
    (tmp_path / "t.csv").write_text("\r\n".join(["Name, region,ids", *rows]), encoding="utf-8-sig")
    if region:
        monkeypatch.setenv("REGION_OF_ACME", region)

    for source in ('tenants-csv = "t.csv"', f'region-of-tenant = "{__name__}:region_of"'):
        assert audit(histories["busy"], policy=f"{LOCATORS}{source}\n{REGIONS}")[0] == status


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("tenant,region\nacme,eu", "needs a header row"),
        ("name,region", "lists no tenant"),
        ("name,region\nacme,eu\nacme,us", "line 3"),
        ("name,region\nacme", "line 2 needs 2 cells"),
        ("name,region\nacme,europe", "not under"),
    ],
)
def test_a_mistake_in_the_csv_file_is_named(tmp_path, text, said):
    (tmp_path / "t.csv").write_text(text)
    (tmp_path / "p.toml").write_text(f'{LOCATORS}tenants-csv = "t.csv"\n{REGIONS}')

    with pytest.raises(UsageError, match=said):
        read_policy(tmp_path / "p.toml")


def test_nexus_headers_are_read_and_where_it_ran_is_not_vouched_for(audit, histories):
    def calling_as(tenant):
        events = list(histories["busy"].events[:4])
        events.append(HistoryEvent(event_id=5, event_type="EVENT_TYPE_NEXUS_OPERATION_SCHEDULED"))
        events[-1].nexus_operation_scheduled_event_attributes.nexus_header["tenant-id"] = tenant
        return replace(histories["busy"], events=events)

    status, _, result = audit(calling_as("acme"))

    assert (status, "Nexus operations was not checked" in result["notes"][-1]) == (0, True)
    assert audit(calling_as("globex"))[:2] == (1, {"isolation/foreign-identity"})
