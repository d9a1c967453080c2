"""What counts as left behind, on traces that are built by hand."""

from datetime import UTC, datetime

import pytest

from tenantkit import Effect, Offboarding, Policy, Tenant, Trace
from tenantkit.adapter.validation import validate
from tenantkit.checks.offboarding.check import check_deletion
from tenantkit.checks.offboarding.deletion import Deletion
from tenantkit.checks.offboarding.neighbours import losses_in
from tenantkit.checks.offboarding.usual import usual_in
from tenantkit.model.census import Census, ScheduleState
from tenantkit.model.errors import UsageError
from tenantkit.model.outside import OutsideCall
from tenantkit.model.stored import Inventory, Item
from tenantkit.model.trace import Call, CaseRecord
from tests.offboarding.archive import Archive

NOW = datetime(2030, 1, 1, tzinfo=UTC)
DB = "sqlite:///shop.db"
CANARY = "canary0123456789"
REMAINS = [("offboarding/data-remains", "violation")]
UNFINISHED = [("offboarding/unfinished", "inconclusive")]


def row(table, owner="acme", basis="column", key="1", **more):
    return Item(store=DB, collection=table, key=key, owner=owner, basis=basis, **more)


def judge(before=(), after=(), *, keeps=(), unread="", calls=(), effects=((), ()), **more):
    policy = Policy(tenants=[Tenant("acme"), Tenant("globex")], parts=[Offboarding(keeps=keeps)])
    trace = Trace(
        seed=1,
        canaries={"acme": CANARY},
        cases=tuple(CaseRecord(tenant=t.name, key="1", started=NOW) for t in policy.tenants),
        calls=tuple(more.pop("steps", ())),
        outside_calls=tuple(calls),
        inventories=(
            Inventory(store=DB, moment="before", items=tuple(before)),
            Inventory(store=DB, moment="after", items=tuple(after), unread_because=unread),
        ),
    )
    schedules = more.pop("schedules", ())
    deletion = Deletion(
        tenant="acme",
        before=Census(moment="before", time=NOW, effects=effects[0]),
        after=Census(moment="after", time=NOW, effects=effects[1], schedules=schedules),
        **more,
    )
    verdict = check_deletion(trace, policy, deletion, usual_in(trace, policy, [deletion]))
    return [(finding.code, finding.severity) for finding in verdict.findings]


@pytest.mark.parametrize(
    ("collection", "glob", "is_kept"),
    [
        ("invoices", "invoices", True),
        ("public.invoices", "invoices", True),
        ("legal/acme/2030", "legal", True),
        ("audit_log", "audit_*", True),
        ("orders", "*/shop.db", True),
        ("draft_invoices", "invoices", False),
    ],
)
def test_what_must_be_kept_is_named_by_a_glob(collection, glob, is_kept):
    items = [row(collection)]
    assert judge(items, items, keeps=[glob]) == ([] if is_kept else REMAINS)


def test_a_record_of_the_deletion_is_allowed_but_a_copy_of_the_data_is_not():
    assert judge([row("orders")], [row("deleted")]) == []
    assert judge([row("orders")], [row("deleted", canaries=("acme",))]) == REMAINS


def test_a_row_that_is_only_marked_as_deleted_remains():
    assert judge([row("orders")], [row("orders", fields={"deleted": "1"})]) == REMAINS


@pytest.mark.parametrize(
    ("table", "key", "expected"), [("notes", "2", []), ("audit", "1", []), ("notes", "1", REMAINS)]
)
def test_a_record_of_the_deletion_in_a_table_that_cases_write_to(table, key, expected):
    step = Call(name="save", tenant="acme", started=NOW, start_order=-2, end_order=-1)
    written = (row(table, key=""),)
    insert = OutsideCall(kind="sql", destination=DB, time=NOW, step="save", written=written)
    after = [row(table, key=key, fields={"what": "deleted"})]
    assert judge([row(table)], after, calls=[insert], steps=[step]) == expected


@pytest.mark.parametrize(("left", "count"), [((), 1), (("globex",), 0)])
def test_a_neighbours_data_in_a_file_that_both_wrote(left, count):
    both = row("all", None, "", canaries=("acme", "globex"))
    rest = row("all", next(iter(left), None), "canary", canaries=left)
    held = {"before": both, "after": rest}
    listed = tuple(Inventory(store=DB, moment=name, items=(held[name],)) for name in held)
    deletion = Deletion(tenant="acme", **{name: Census(moment=name, time=NOW) for name in held})
    policy = Policy(tenants=[Tenant("acme"), Tenant("globex")])
    losses, _ = losses_in(Trace(inventories=listed), policy, deletion, ["globex"])
    assert losses.total() == count


def test_a_row_that_only_its_writer_ties_to_the_tenant_counts_if_each_tenant_has_one():
    cached = [row("rates", basis="writer")]
    assert judge(cached, cached) == []
    own = [*cached, row("rates", "globex", "writer", key="2")]
    assert judge(own, own) == REMAINS


def test_a_store_that_cases_only_read_is_left_alone():
    items = (row("plans"),)
    read = OutsideCall(kind="sql", destination=DB, time=NOW, tenant="acme", read=items)
    assert judge(items, items, calls=[read]) == []


def test_a_store_that_cannot_be_read_back_is_a_gap():
    assert judge([row("orders")], unread="locked") == [("offboarding/no-evidence", "inconclusive")]


def test_effects_count_only_where_they_stand_for_stored_data():
    payment, profile = Effect("acme", "payment"), Effect("acme", "profile", data=CANARY)
    assert judge(effects=([payment], [payment])) == []
    assert judge([row("orders")], effects=([profile], [profile])) == []
    assert judge(effects=([profile], [profile])) == REMAINS
    assert judge(effects=([payment, profile], [payment])) == REMAINS
    assert judge(effects=([payment, profile], [payment]), keeps=["payment"]) == []


def test_a_deletion_that_did_not_finish_is_not_accused():
    items = [row("orders")]
    assert judge(items, items, error="OSError: busy") == UNFINISHED
    assert judge(items, items, is_cut_short=True) == UNFINISHED


def test_a_paused_schedule_only_warns():
    paused = ScheduleState(id="digest", workflow_type="Digest", tenant="acme", is_active=False)
    assert judge(schedules=(paused,)) == [("offboarding/work-goes-on", "warning")]


def test_a_misshapen_declaration_is_refused():
    adapter = Archive()
    adapter.offboarding = Offboarding(within=30, keeps="invoices")
    with pytest.raises(UsageError, match=r"(?s)offboarding.keeps.*offboarding.within"):
        validate(adapter)
