"""What a statement does, and whether it is held to one tenant, judged against a real catalogue."""

import logging
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from tenantkit import Policy, Tenant
from tenantkit.runtime.observers.sql import parsing
from tenantkit.runtime.observers.sql.examiner import Examiner
from tenantkit.runtime.observers.sql.execution import Execution
from tenantkit.runtime.observers.stores.sqlite import SQLite
from tenantkit.runtime.state.outgoing import Origin, Outgoing

SCHEMA = """
CREATE TABLE currencies (code PRIMARY KEY);
CREATE TABLE orders (id INTEGER PRIMARY KEY, shop, ref, state, code REFERENCES currencies,
                     token UNIQUE, UNIQUE (shop, ref));
CREATE TABLE lines (id INTEGER PRIMARY KEY, shop, ref, order_id REFERENCES orders);
INSERT INTO orders VALUES (1, 'north', 'a', 'new', 'eur', 't1'),
                          (2, 'south', 'a', 'new', 'eur', 't2');
INSERT INTO lines VALUES (1, 'north', 'a', 1);
"""
POLICY = Policy(tenants=[Tenant("north"), Tenant("south")], tenant_of=["column:shop"])


def sent(statement, parameters=None, vendor="sqlite"):
    outgoing = Outgoing("sql", f"{vendor}:///", "", Origin(SimpleNamespace()), statement=statement)
    if parameters:
        outgoing.add_row(parameters)
    return outgoing


def examined(statement, parameters=None):
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(SCHEMA)
        outgoing = sent(statement, parameters)
        outgoing.source = Execution(SQLite(in_memory=db))
        Examiner(POLICY).examine(outgoing, "south", in_transaction=False)
    assert not outgoing.source.gap
    return outgoing.source


JOINED = "SELECT 1 FROM orders o JOIN lines l ON "
UNSCOPED = {
    "SELECT * FROM orders WHERE shop = ?": [],
    "SELECT * FROM orders WHERE (ref = 1 AND 'x' = ORDERS.Shop)": [],
    "SELECT * FROM orders WHERE shop IN (?, ?) OR shop IS NULL": [],
    "SELECT * FROM orders WHERE id = ?": [],
    "SELECT * FROM orders WHERE token = ?": [],
    "SELECT * FROM orders WHERE (shop, ref) = (?, ?)": [],
    "SELECT * FROM lines WHERE order_id = ?": [],
    "SELECT * FROM currencies": [],
    "SELECT * FROM orders": ["orders"],
    "SELECT * FROM orders WHERE ref = ?": ["orders"],
    "SELECT * FROM orders WHERE code = ?": ["orders"],
    "SELECT * FROM orders WHERE shop = ? OR state = 'new'": ["orders"],
    "SELECT * FROM orders WHERE shop <> ?": ["orders"],
    "SELECT * FROM orders WHERE shop IS NOT NULL": ["orders"],
    "SELECT * FROM orders WHERE shop NOT IN (?)": ["orders"],
    "SELECT * FROM orders WHERE shop = shop": ["orders"],
    "SELECT * FROM orders -- WHERE shop = ?": ["orders"],
    JOINED + "l.order_id = o.id WHERE o.shop = ?": [],
    JOINED + "l.order_id = o.id WHERE l.shop = ?": [],
    JOINED + "l.shop = o.shop AND l.ref = o.ref WHERE o.shop = ?": [],
    JOINED + "l.ref = o.ref WHERE o.shop = ?": ["lines"],
    JOINED + "l.shop = o.shop": ["lines", "orders"],
    "SELECT 1 FROM orders o JOIN lines USING (shop) WHERE o.shop = ?": [],
    "SELECT 1 FROM orders o LEFT JOIN lines l ON o.shop = ? AND l.shop = ?": ["orders"],
    "SELECT 1 FROM orders WHERE shop = ? AND ref IN (SELECT ref FROM lines)": ["lines"],
    "SELECT (SELECT 1 FROM lines WHERE order_id = o.id) FROM orders o WHERE shop = ?": [],
    "SELECT * FROM (SELECT * FROM orders) AS anon WHERE anon.shop = ?": [],
    "WITH every AS (SELECT * FROM orders) SELECT * FROM every WHERE shop = ?": [],
    "WITH every AS (SELECT * FROM orders) SELECT * FROM every": ["orders"],
    "SELECT id FROM orders WHERE shop = ? UNION SELECT id FROM lines": ["lines"],
    "INSERT INTO orders (shop) VALUES (?)": [],
    "INSERT INTO lines (ref) SELECT ref FROM orders": ["orders"],
    "UPDATE orders SET shop = ? WHERE ref = ?": ["orders"],
    "DELETE FROM orders WHERE id IN (SELECT order_id FROM lines WHERE shop = ?)": [],
}


def test_which_tables_are_not_held_to_one_tenant():
    assert {text: sorted(examined(text).unscoped) for text in UNSCOPED} == UNSCOPED


UPSERT = "INSERT INTO orders (shop, token) VALUES (?, ?) ON CONFLICT (token) DO "
TARGETS = [
    ("UPDATE orders SET state = ? WHERE ref = ?", ["paid", "a"], [1, 2]),
    ("UPDATE orders SET state = ?2 WHERE token = ?1", ["t1", "paid"], [1]),
    ("UPDATE orders SET state = 1 WHERE token = :t AND ref <> '?'", {"t": "t1"}, [1]),
    ("UPDATE orders SET state = 1 WHERE token = ?", ["' OR ''='"], []),
    ("UPDATE orders AS o SET state = 1 FROM lines l WHERE l.order_id = o.id", None, [1]),
    ("WITH old AS (SELECT 1 AS n) DELETE FROM orders WHERE id IN (SELECT n FROM old)", None, [1]),
    ("DELETE FROM orders WHERE shop = ?", ["north"], [1]),
    ("DELETE FROM orders WHERE shop = ?", ["south"], []),  # Its own rows need no query.
    ("DELETE FROM orders WHERE take_lock(id)", None, []),
    (UPSERT + "UPDATE SET state = 1", ["south", "t1"], [1]),
    (UPSERT + "NOTHING", ["south", "t1"], []),
    ("REPLACE INTO orders VALUES (?, ?, 'b', 0, 0, 0)", [1, "south"], [1]),
]


@pytest.mark.parametrize(("statement", "parameters", "ids"), TARGETS)
def test_which_rows_a_change_is_about_to_meet(statement, parameters, ids):
    assert [entry.key["id"] for entry in examined(statement, parameters).targets] == ids


OPERATIONS = {
    '/* a */ insert into "Shop"."notes" values (1)': ("INSERT Shop.notes", "adds"),
    "INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING": ("INSERT t", "replaces"),
    "INSERT INTO t VALUES (1) ON CONFLICT (k) DO UPDATE SET n = t.n + 1": ("INSERT t", "adds"),
    "INSERT INTO t VALUES ('on conflict')": ("INSERT t", "adds"),
    "UPDATE t SET n = 1 + coalesce(n, 0)": ("UPDATE t", "adds"),
    "UPDATE t SET n = m + 1 WHERE n = n + 0": ("UPDATE t", "replaces"),
    "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone": ("DELETE t", "replaces"),
    "BEGIN; SELECT ';'; DELETE FROM t; COMMIT": ("DELETE t", "replaces"),
    "TRUNCATE t": ("TRUNCATE t", "replaces"),
    "COPY t (a) FROM STDIN": ("COPY t", "adds"),
    "COPY t TO STDOUT": ("COPY", ""),
    "SELECT * FROM t FOR UPDATE": ("SELECT", ""),
    "INSERT INTO t ??? nobody can parse": ("INSERT t", "adds"),
    "VACUUM (secret)": ("VACUUM", ""),
    "INSERT INTO t VALUES " + "(1), " * 9000 + "(1) ON CONFLICT DO NOTHING": (
        "INSERT t",
        "replaces",
    ),
}


def test_what_a_statement_does_is_read_and_never_logged(caplog):
    with caplog.at_level(logging.DEBUG):
        read = [parsing.statements_of(sent(text, vendor="postgresql")) for text in OPERATIONS]

    assert [parsing.operation_of(one) for one in read] == [*OPERATIONS.values()]
    assert not caplog.records


@pytest.mark.parametrize(
    ("values", "parameters"),
    [
        ("(%s || '%%', %s)", ["a", "k"]),
        ("(%(a)s, %(b)s::text)", {"a": 1, "b": "k"}),
        ("($2, $1)", ["k", 1]),
        ("(now(), 'k')", None),
    ],
)
def test_an_idempotency_key_is_found_under_each_drivers_marks(values, parameters):
    outgoing = sent(f"INSERT INTO t (a, dedup_id) VALUES {values}", parameters, "postgresql")

    assert parsing.idempotency_key(parsing.statements_of(outgoing), parameters) == "k"
