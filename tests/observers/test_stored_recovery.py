"""What RecoverySuite and ChaosSuite make of what is stored, and of a tenant's second case."""

import sqlite3
import uuid
from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import pytest
import requests
from temporalio import activity, workflow
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tenantkit import Adapter, ChaosSuite, Effect, Entry, Policy, Recovery, RecoverySuite, Store
from tenantkit.checks.recovery.contents import effects_as_contents, stored_at
from tenantkit.checks.recovery.parts import stored_parts
from tenantkit.checks.recovery.second_case import Left, check_second_case
from tenantkit.checks.recovery.stores import compare_stores, is_comparable
from tenantkit.model.stored import Inventory, Item
from tenantkit.model.trace import CaseRecord, Trace
from tests.observers.sender import Sender, found
from tests.platforms.shipping.full_adapter import Platform
from tests.suites.shop import step, verdicts_of

DOUBLED = ("recovery/doubled-effect", "violation")
CHANGED = ("recovery/unexpected-effect", "violation")
EXTRA = ("recovery/unexpected-effect", "warning")
MISSING = ("recovery/missing-effect", "violation")
PERHAPS_MISSING = ("recovery/missing-effect", "warning")


def ran(*keys):
    now = datetime.now(UTC)
    cases = (CaseRecord(tenant="north", key=key, started=now, status="completed") for key in keys)
    return Trace(cases=tuple(cases))


def holding(collection, records, keys=("case-1",), **more):
    trace = ran(*keys)
    items = tuple(
        Item(
            store="x://", collection=collection, parts=stored_parts(collection, "", r, trace, repr)
        )
        for r in records
    )
    return replace(trace, inventories=(Inventory(store="x://", moment="end", items=items, **more),))


def row(**fields):
    return {"id": 1, "org": "north", "amount": 5, "uid": str(uuid.uuid4())} | fields


STORED = {
    "the same": ("totals", [row()], [row()], set()),
    "an increment": ("totals", [row()], [row(amount=10)], {CHANGED}),
    "a bare counter": ("totals", ["1"], ["2"], {CHANGED}),
    "a value inside JSON": ("jobs", [row(x='{"a": "ok"}')], [row(x='{"a": "no"}')], {CHANGED}),
    "a row twice": ("payments", [row()], [row(), row(id=2)], {DOUBLED}),
    "a line twice": ("exports", ["a,5\n"], ["a,5\na,5\n"], {DOUBLED}),
    "a list's element twice": ("queue", [["a", "b"]], [["a", "b", "b"]], {DOUBLED}),
    "a list in another order": ("queue", [["a", "b"]], [["b", "a"]], set()),
    "a row less": ("payments", [row(), row(amount=6)], [row()], {MISSING}),
    "a row of another kind": ("notes", [row()], [row(), row(amount=0)], {EXTRA}),
    "a later serial number": ("payments", [row(invoice_id=1)], [row(id=2, invoice_id=3)], set()),
    "a later time": ("jobs", [row(paid="2030-01-01")], [row(paid="2030-01-02")], set()),
    "attempts counted": ("jobs", [row(attempts=1, version=1)], [row(attempts=2, version=2)], set()),
    "an increment beside them": ("jobs", [row(attempts=1)], [row(attempts=2, amount=9)], {CHANGED}),
    **{
        name: ("usage", [row(**{name: 1})], [row(**{name: 2})], expected)
        for names, expected in (
            ("tokens_seen seenBytes total_rows_seen", {CHANGED}),
            ("seen last_seen times_seen event_seen_count was_seen last_seen_millis", set()),
        )
        for name in names.split()
    },
    "an attempt in a text": ("jobs", ["sent on attempt 1"], ["sent on attempt 2"], set()),
    "an audit row twice": ("audit_log", [row()], [row(), row()], set()),
    "what may be a log": ("events", [row()], [row(), row()], {EXTRA}),
}


@pytest.mark.parametrize(("collection", "clean", "now", "expected"), STORED.values(), ids=STORED)
def test_what_a_store_holds_after_a_fault(collection, clean, now, expected):
    compared = compare_stores([holding(collection, clean)], holding(collection, now), Policy())

    assert found([compared.verdict]) == expected


@pytest.mark.parametrize("clean", [[[row(x="a")], [row(x="b")]], [[row()], [row(), row()]]])
def test_what_varies_between_clean_runs_is_left_out(clean):
    runs = [holding("totals", records) for records in clean]

    verdict = compare_stores(runs, holding("totals", [row(x="c")]), Policy()).verdict

    assert not verdict.findings


def test_a_store_that_was_not_read_is_named_and_not_judged():
    now = holding("totals", [], unread_because="it is locked")

    verdict = compare_stores([holding("totals", [row()])], now, Policy()).verdict

    assert not verdict.findings
    assert "it is locked" in verdict.notes[0]


@pytest.mark.parametrize("ending", [{"status": "failed"}, {"labels": frozenset(["unknown"])}])
def test_a_case_that_ends_otherwise_is_not_compared(ending):
    trace = holding("totals", [row()])

    assert is_comparable(trace)
    assert not is_comparable(replace(trace, cases=(replace(trace.cases[0], **ending),)))


ONE, TWO = row(order="case-1"), row(order="case-2")
SECOND = {
    "its own row": ([ONE], [TWO], [ONE, TWO], set()),
    "no row": ([ONE], [TWO], [ONE], {MISSING}),
    "the latest case's row": ([ONE], [TWO], [TWO], set()),
    "a total": ([row(amount=5)], [row(amount=7)], [row(amount=12)], set()),
    "a total that stays": ([row(amount=5)], [row(amount=7)], [row(amount=5)], {MISSING}),
    "the same for any case": ([row()], [row()], [row()], {PERHAPS_MISSING}),
    "a tenant's row and a case's": ([row(), ONE], [row(), TWO], [row(), ONE, TWO], set()),
}


@pytest.mark.parametrize("as_effects", [False, True])
@pytest.mark.parametrize(("first", "alone", "both", "expected"), SECOND.values(), ids=SECOND)
def test_what_a_second_case_leaves(first, alone, both, expected, as_effects):
    def left(records, *keys):
        trace = holding("charges", records, keys)
        effects = [Effect("north", "charge", data=record) for record in records]
        return Left(trace, effects_as_contents(effects, trace) if as_effects else stored_at(trace))

    verdict = check_second_case(
        [left(alone, "case-2")], left(both, "case-1", "case-2"), left(first, "case-1").contents
    )

    assert found([verdict]) == expected


@workflow.defn(name="Sends")
class TakesAndGivesBack:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step("take", order)
        await step("give_back", order)


class Counts(Sender):
    """Each step adds to a total. It does so once for each `mark`, if it has one."""

    def __init__(self, mark=None, **parts):
        super().__init__(None, mark=mark, **parts)

    def world(self, folder):
        self.path = folder / "db"
        with closing(sqlite3.connect(self.path)) as db:
            db.executescript("""
                CREATE TABLE totals (org PRIMARY KEY, total);
                CREATE TABLE done (mark PRIMARY KEY);
                CREATE TABLE audit (org);
            """)

    def add(self, order, amount):
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute("INSERT INTO audit VALUES (?)", [order["org"]])
            if self.mark:
                mark = self.mark.format(**order, amount=amount)
                if not db.execute("INSERT OR IGNORE INTO done VALUES (?)", [mark]).rowcount:
                    return
            db.execute(
                "INSERT INTO totals VALUES (?, ?) ON CONFLICT DO UPDATE SET total = total + ?",
                [order["org"], amount, amount],
            )

    def workers(self, client):
        @activity.defn
        async def take(order: dict) -> None:
            self.add(order, int(order["key"][-1]) + 1)

        @activity.defn
        async def give_back(order: dict) -> None:
            self.add(order, -2)

        options = {"workflows": [TakesAndGivesBack], "activities": [take, give_back]}
        options["workflow_runner"] = UnsandboxedWorkflowRunner()
        return [Worker(client, task_queue=f"q-{region}", **options) for region in self.regions]


def test_repeats_that_would_cancel_out_in_one_scenario():
    suite = type("Suite", (RecoverySuite,), {"adapter": Counts()})()

    verdicts, _ = suite.examine("test_a_lost_acknowledgement_after_each_step", stop_early=False)

    assert found(verdicts) == {CHANGED}
    assert {f.step for verdict in verdicts for f in verdict.findings} == {"take", "give_back"}


def test_chaos_finds_a_repeated_increment():
    adapter = Counts(tenants=Counts.tenants[:1])

    assert found(verdicts_of(ChaosSuite, adapter, "combinations", runs=3)) == {CHANGED}


def test_increments_that_are_marked_as_done_and_audited():
    adapter = Counts("{org}/{key}/{amount}")

    assert found(verdicts_of(RecoverySuite, adapter, "lost_ack", "second_case")) == set()


@pytest.mark.parametrize(
    ("column", "expected"), [("idempotency_key", MISSING), ("org", PERHAPS_MISSING)]
)
def test_a_second_case_whose_only_row_is_refused(column, expected):
    def send(order):
        with closing(sqlite3.connect(order["folder"] / "db")) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute(f"CREATE TABLE IF NOT EXISTS charges ({column} PRIMARY KEY)")
            db.execute(f"INSERT OR IGNORE INTO charges ({column}) VALUES (?)", [order["org"]])

    assert found(verdicts_of(RecoverySuite, Sender(send), "second_case")) == {expected}


def test_steps_that_may_repeat_their_increments():
    adapter = Counts(recovery=Recovery(at_least_once={"take": "*", "give_back": "*"}))

    assert found(verdicts_of(RecoverySuite, adapter, "lost_ack")) == set()


def test_a_store_that_the_adapter_lists():
    totals = Counter()

    def send(order):
        totals[order["org"]] += 1

    class Listed(Sender):
        outside_stores = [Store("memory://", lambda: [Entry("totals", *t) for t in totals.items()])]

        def world(self, folder):
            super().world(folder)
            totals.clear()

    assert found(verdicts_of(RecoverySuite, Listed(send), "lost_ack")) == {CHANGED}


def test_stores_are_compared_although_permits_are_counted_afterwards():
    bare = type("Bare", (Platform,), {"effects": Adapter.effects})

    verdicts = verdicts_of(RecoverySuite, bare(), "same_request")

    assert found(verdicts) == set()
    assert any(verdict.examined.get("stored records") for verdict in verdicts)


def test_a_key_that_lacks_the_case_in_the_adapters_effects():
    class Charges(Sender):
        def effects(self):
            return [Effect(org, f"{key}/charge") for org, key in charged.items()]

        def world(self, folder):
            charged.clear()
            super().world(folder)

    charged = {}
    adapter = Charges(lambda order: charged.setdefault(order["org"], order["key"]))

    assert found(verdicts_of(RecoverySuite, adapter, "second_case")) == {MISSING}


def test_a_mark_that_lacks_the_case():
    assert found(verdicts_of(RecoverySuite, Counts("{org}"), "second_case")) == {MISSING}


@pytest.mark.parametrize(("key", "expected"), [("{org}", {MISSING}), ("{org}/{key}", set())])
def test_the_idempotency_keys_of_two_cases_requests(key, expected, eu):
    def send(order):
        requests.post(eu.url, order["key"], headers={"Idempotency-Key": key.format(**order)})

    assert found(verdicts_of(RecoverySuite, Sender(send), "second_case")) == expected
