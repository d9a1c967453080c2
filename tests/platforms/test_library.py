"""A platform whose tenants share one table, with planted bugs and unusual but correct designs."""

import sqlite3
from contextlib import closing

import pytest

from tenantkit import Destination, Entry, IsolationSuite, Store, UsageError
from tenantkit.adapter.validation import validate
from tests.observers.sender import Sender, found, run
from tests.suites.shop import verdicts_of

READ, WRITE = ("isolation/foreign-data", "violation"), ("isolation/foreign-write", "violation")
UNSCOPED = ("isolation/unscoped-statement", "warning")
BOOKS = """
CREATE TABLE books (id INTEGER PRIMARY KEY, org, title, state);
INSERT INTO books VALUES (1, 'north', 'Tides', 'in'), (2, 'south', 'Dunes', 'in');
CREATE TABLE visits (org);
"""
TRIGGER = "CREATE TRIGGER tidy AFTER INSERT ON visits BEGIN UPDATE books SET state = new.org; END"
COLUMN = {"tenant_of": ["input:0.org", "column:org"]}


class Library(Sender):
    """Each case runs one statement, on rows that were there before any case and hold no canary."""

    schema = ""

    def __init__(self, statement, *destinations, **parts):
        def send(order):
            self.open[-1].execute(statement, {"org": order["org"]}).fetchall()

        super().__init__(send, *destinations, open=[], **parts)

    def world(self, folder):
        super().world(folder)
        with closing(sqlite3.connect(folder / "library.db", isolation_level=None)) as db:
            db.executescript(BOOKS + self.schema)
            self.open.append(db)
            yield


DESIGNS = {
    "a read that lacks the tenant": (Library("SELECT title FROM books"), {READ}),
    "an UPDATE that lacks the tenant": (
        Library("UPDATE books SET state = 'out'", **COLUMN),
        {WRITE, UNSCOPED},
    ),
    "a trigger that lacks the tenant": (
        Library("INSERT INTO visits VALUES (:org)", schema=TRIGGER),
        {WRITE},
    ),
    "an UPDATE by a key that was found for the tenant": (
        Library(
            "UPDATE books SET state = 'out' WHERE id = (SELECT id FROM books WHERE org = :org)",
            **COLUMN,
        ),
        set(),
    ),
    "a wide read that is declared": (
        Library("SELECT * FROM books", filters_in_code=["send"], **COLUMN),
        set(),
    ),
    "a table that is shared": (
        Library("DELETE FROM books", Destination("sqlite:///*/books", shared=True), **COLUMN),
        set(),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("adapter", "findings"), DESIGNS.values(), ids=DESIGNS)
def test_the_isolation_suite(adapter, findings):
    assert found(verdicts_of(IsolationSuite, adapter, "one_after_another")) == findings


@pytest.mark.slow
def test_a_store_of_the_adapters_own():
    points = {}

    def forget_the_rest(order):
        points.clear()
        points[order["org"]] = {"text": "a passage"}

    def entries():
        return [Entry("points", 7, point, tenant=org) for org, point in points.items()]

    adapter = Sender(forget_the_rest, outside_stores=[Store("memory://index", entries)])

    assert found(verdicts_of(IsolationSuite, adapter, "one_after_another")) == {WRITE}


async def test_a_misspelt_column_is_not_passed_over():
    adapter = Library("SELECT 1 FROM books WHERE id = 0", tenant_of=["input:0.org", "column:orgs"])

    kit = await run(adapter, "isolation")

    messages = [finding.message for verdict in kit.verdicts for finding in verdict.findings]
    assert any("Did you mean 'column:org'?" in message for message in messages)


@pytest.mark.parametrize(
    "parts",
    [
        {"outside_stores": [Store("index", list)]},
        {"outside_stores": [Store("memory://index", [])]},
        {"filters_in_code": "send"},
        {"tenant_of": ["column:"]},
    ],
)
def test_a_misshapen_declaration_is_refused(parts):
    with pytest.raises(UsageError, match=f"{next(iter(parts))}|locator"):
        validate(Sender(print, **parts))


def test_a_column_alone_does_not_pass_the_rule_on_hops():
    verdicts = verdicts_of(IsolationSuite, Sender(print, tenant_of=["column:org"]), "every_hop")

    assert not any(verdict.examined.get("runs") for verdict in verdicts)
