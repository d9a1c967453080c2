"""Whose rows a statement reads and changes, through each driver, on real databases."""

import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import aiosqlite
import asyncpg
import psycopg
import psycopg2.extras
import pytest
import sqlalchemy
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from temporalio import activity

from tenantkit import CheckFailed, Destination, Harness, policy_of
from tenantkit.checks import check_isolation
from tenantkit.runtime.controls.stores import take_inventory
from tests.observers.sender import Sender, found, run
from tests.observers.test_ways_http import using
from tests.observers.test_ways_sql import drained
from tests.observers.ways import settled

READ, WRITE = ("isolation/foreign-data", "violation"), ("isolation/foreign-write", "violation")
UNSCOPED = ("isolation/unscoped-statement", "warning")
LEFT, MAY_BE_LEFT = (("isolation/leftover-setting", level) for level in ("violation", "warning"))
TABLE = """
DROP TABLE IF EXISTS docs;
CREATE TABLE docs (id int PRIMARY KEY, shop text, body text, state text);
INSERT INTO docs VALUES (1, 'north', 'n', 'new'), (2, 'south', 's', 'new');
"""
ALL = "SELECT * FROM docs"
# Taken for an id, a line's `doc` would lead to the other tenant.
CHILDREN = """
ALTER TABLE docs ADD rank int;
CREATE UNIQUE INDEX ranks ON docs (rank);
UPDATE docs SET rank = 3 - id;
CREATE TABLE lines (id int PRIMARY KEY, doc int REFERENCES docs (rank), line text);
CREATE TABLE marks (line int REFERENCES lines, mark text);
CREATE TABLE links (a int REFERENCES docs, b int REFERENCES docs);
INSERT INTO lines VALUES (1, 2, 'n'), (2, 1, 's');
INSERT INTO marks VALUES (1, 'n'), (2, 's');
INSERT INTO links VALUES (1, 2);
CREATE TABLE tips (id int PRIMARY KEY, shop text);
CREATE TABLE votes (tip int REFERENCES tips);
INSERT INTO tips VALUES (1, 'north');
INSERT INTO votes VALUES (1);
CREATE TABLE blobs (id int, body jsonb);
CREATE TABLE shares (shop text, body jsonb);
CREATE TABLE replies (doc int REFERENCES docs, body jsonb);
INSERT INTO blobs VALUES (1, '{"shop": "north"}'), (2, '{"shop": "south", "to": {"org": "north"}}');
INSERT INTO shares VALUES ('south', '{"org": "north"}'), (NULL, '{"org": "north"}');
INSERT INTO replies VALUES (2, '{"org": "north"}');
"""


class Base(DeclarativeBase):
    pass


class Doc(Base):
    __tablename__ = "docs"
    id: Mapped[int] = mapped_column(primary_key=True)
    shop: Mapped[str]


async def judge(ways, *destinations):
    """Each way runs as a case of south's. Gives the harness, and each way's findings by itself."""
    waiting, names = list(ways), {}

    async def send(order):
        name = names[activity.info().workflow_id] = waiting.pop(0)
        await settled(ways[name][0]())

    adapter = Sender(send, *destinations, tenant_of=["input:0.org", "column:shop"])
    async with (kit := Harness(adapter, checks=[], max_attempts=1)):
        for _ in ways:
            await (await kit.start("south")).result()
        await take_inventory(kit)
    seen = {}
    for workflow_id, name in names.items():
        calls = tuple(call for call in kit.trace.outside_calls if call.workflow_id == workflow_id)
        trace, policy = replace(kit.trace, outside_calls=calls, inventories=()), policy_of(adapter)
        seen[name] = {(f.code, f.severity) for f in check_isolation(trace, policy).findings}
        assert all(call.is_read for call in calls), name
    assert seen == {name: expected for name, (_, expected) in ways.items()}
    return kit


def rolled_back(db, statement):
    def way():
        db.execute(statement).fetchall()
        db.rollback()

    return way


@pytest.mark.parametrize("place", ["shop.db", ":memory:"])
async def test_sqlite(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def own_factory():
        cursor = db.execute(ALL)
        cursor.row_factory = sqlite3.Row
        assert cursor.fetchone()["shop"] == "north"

    def newest_after_an_insert():
        db.execute("INSERT INTO docs VALUES (3, 'south', 'n', 'new')")
        db.execute("SELECT body FROM docs WHERE body = 'n' ORDER BY id DESC LIMIT 1").fetchall()
        db.rollback()

    def all_after_an_insert():
        db.execute("INSERT INTO docs VALUES (3, 'south', 'x', 'new')")
        rolled_back(db, "SELECT body FROM docs")()

    def exclusively(statement):
        return lambda: (db.execute("BEGIN EXCLUSIVE"), rolled_back(db, statement)())

    def generated(*ids):
        def rows():
            for number, one in enumerate(ids):
                assert db.total_changes == before + number  # It is not read ahead.
                yield [one]

        before = db.total_changes
        assert db.executemany("UPDATE docs SET body = 1 WHERE id = ?", rows()).rowcount == len(ids)
        db.rollback()

    with closing(sqlite3.connect(place)) as db:
        db.executescript(TABLE + "CREATE TABLE tips (shop); INSERT INTO tips VALUES ('north')")
        statements = {
            ALL: {READ, UNSCOPED},
            "SELECT body FROM docs": {READ, UNSCOPED},
            "SELECT upper(body) FROM docs WHERE id = 1": {READ},
            "SELECT body FROM docs WHERE id = 2": set(),
            "SELECT body FROM docs WHERE shop = 'south'": set(),
            "SELECT state FROM docs LIMIT 1": {UNSCOPED},  # South has such a row too.
            "SELECT state FROM docs": {READ, UNSCOPED},
            "SELECT count(*) FROM docs": {UNSCOPED},
            "SELECT a.*, b.* FROM docs a, docs b WHERE a.id = 2 AND b.id = 1": {READ},
            "SELECT * FROM tips": set(),
            "UPDATE docs SET state = 'new'": {WRITE, UNSCOPED},
            "UPDATE docs SET state = 'old' WHERE id = 2": set(),
            "UPDATE docs SET state = 'old' WHERE body = 's'": {UNSCOPED},
            "INSERT INTO docs (id, shop) VALUES (3, 'north')": {WRITE},
            "INSERT INTO docs (id, shop) VALUES (3, 'south')": set(),
            "DELETE FROM docs WHERE id = 1 RETURNING id": {WRITE},
            "INSERT INTO docs (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET body = 1": {WRITE},
            "INSERT INTO docs (id) VALUES (1) ON CONFLICT DO UPDATE SET body = 1 WHERE 0": set(),
        }
        ways = {text: (rolled_back(db, text), found) for text, found in statements.items()}
        ways["an exclusive read"] = exclusively("SELECT body FROM docs WHERE id = 1"), {READ}
        ways["an exclusive change"] = exclusively("DELETE FROM docs WHERE id = 1"), {WRITE}
        ways["exclusive, its own"] = exclusively("DELETE FROM docs WHERE id = 2"), set()
        ways["a generator"] = partial(generated, 2, 1), {WRITE}
        ways["a generator, its own"] = partial(generated, 2, 2), set()
        ways["iterated"] = lambda: list(db.execute(ALL)), {READ, UNSCOPED}
        ways["a script"] = lambda: db.executescript("UPDATE docs SET id = id"), {WRITE, UNSCOPED}
        ways["all after an insert"] = all_after_an_insert, {READ, UNSCOPED}
        ways["a row factory"] = own_factory, {READ, UNSCOPED}
        ways["its own uncommitted row"] = newest_after_an_insert, {UNSCOPED}

        kit = await judge(ways, Destination("sqlite:///*/tips", shared=True))

    [held] = [one for one in kit.trace.inventories if one.store.startswith("sqlite")]
    assert [(item.collection, item.owner) for item in held.items] == [
        ("docs", "north"),
        ("docs", "south"),
        ("tips", "north"),
    ]


async def test_examining_leaves_an_exclusive_lock_in_place(tmp_path):
    """Closing any descriptor of a file can drop the locks that other processes see."""

    def send(order):
        db.execute("BEGIN EXCLUSIVE")
        db.execute("DELETE FROM docs WHERE id = 1")
        read = f"import sqlite3; sqlite3.connect({str(path)!r}, 0).execute({ALL!r})"
        command = [sys.executable, "-c", read]
        errors.append(subprocess.run(command, capture_output=True, timeout=60).stderr)

    path, errors = tmp_path / "shop.db", []
    with closing(sqlite3.connect(path)) as db:
        db.executescript(TABLE)
        adapter = Sender(send, tenant_of=["input:0.org", "column:shop"])
        kit = await run(adapter, "isolation", tenants=["south"])

    assert WRITE in found(kit.verdicts)
    assert b"database is locked" in errors[0]


@pytest.fixture
def dsn(postgres):
    """That of a role which row-level security applies to, in a database of its own."""
    address = f"127.0.0.1:{postgres}"
    with psycopg.connect(f"postgresql://shop@{address}/postgres", autocommit=True) as admin:
        admin.execute("CREATE ROLE app LOGIN")
        admin.execute("CREATE DATABASE app OWNER app")
        with psycopg.connect(f"postgresql://app@{address}/app") as db:
            db.execute(TABLE)
        yield f"postgresql://app@{address}/app"
        admin.execute("DROP DATABASE app WITH (FORCE)")
        admin.execute("DROP ROLE app")


@pytest.mark.parametrize("is_sqlite", [True, False])
async def test_owners_through_foreign_keys_and_inner_queries(is_sqlite, request):
    if is_sqlite:
        db = sqlite3.connect(":memory:")
        db.executescript(TABLE + CHILDREN)
    else:
        db = psycopg.connect(request.getfixturevalue("dsn"))
        db.execute(CHILDREN)
        db.commit()
    scheme = "sqlite:///" if is_sqlite else "postgresql://*/"
    every = "WITH d AS (SELECT * FROM docs)"
    statements = {
        "SELECT line FROM lines WHERE id = 1": {READ},
        "SELECT * FROM marks WHERE line = 1": {READ},
        "SELECT * FROM marks WHERE line = 2": set(),
        "SELECT * FROM links": set(),
        "SELECT body FROM blobs WHERE id = 1": {READ},
        "SELECT body FROM blobs WHERE id = 2": set(),
        "SELECT body FROM shares WHERE shop = 'south'": set(),
        "SELECT body FROM replies": set(),
        "SELECT * FROM votes": set(),
        "SELECT line FROM lines JOIN docs ON rank = doc WHERE shop = 'south'": set(),
        "DELETE FROM marks RETURNING 1": {WRITE},
        "UPDATE lines SET line = 'x' WHERE id = 2 RETURNING 1": set(),
        f"{every} SELECT body FROM d": {READ, UNSCOPED},
        f"{every} SELECT body FROM d WHERE shop = 'south'": set(),
        "SELECT * FROM (SELECT body AS b FROM docs) AS d": {READ, UNSCOPED},
        "SELECT 'a' UNION SELECT 'b' UNION SELECT body FROM docs ORDER BY 1": {READ, UNSCOPED},
        "SELECT body FROM docs WHERE id = 2 UNION SELECT 'n'": set(),
    }
    with closing(db):
        ways = {text: (rolled_back(db, text), due) for text, due in statements.items()}
        kit = await judge(ways, Destination(f"{scheme}*/tips", shared=True))

    assert not any(call.scoping and call.scoping.gap for call in kit.trace.outside_calls)
    held = [item for one in kit.trace.inventories for item in one.items]
    assert [i.owner for i in held if i.collection == "blobs"] == ["north", "south"]
    assert "north" not in {i.owner for i in held if i.collection in ("shares", "replies")}


async def test_a_row_with_one_tenants_canary_and_anothers_id():
    def send(order):
        db.execute("INSERT INTO notes (org, note) VALUES ('north', ?)", [order["note"]])

    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE notes (org, note)")
        kit = await run(Sender(send), "isolation")

    assert found(kit.verdicts) == {WRITE}


async def test_an_updated_row_with_no_tenant_is_still_its_writers():
    def send(order):
        db.execute("INSERT INTO jobs (doc_id, state) VALUES (?, 'new')", [next(numbers)])
        db.execute("UPDATE jobs SET state = 'done'")

    numbers = iter((7, 8))
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript("CREATE TABLE jobs (doc_id, state); INSERT INTO jobs VALUES (6, 'done')")
        async with (kit := Harness(Sender(send), checks=[])):
            for tenant in ("north", "south"):
                await (await kit.start(tenant)).result()
            await take_inventory(kit)

    owners = [item.owner for one in kit.trace.inventories for item in one.items]
    assert owners == [None, "north", "south"]


async def test_each_driver(dsn, tmp_path):
    new, old = psycopg.connect(dsn, autocommit=True), psycopg2.connect(dsn)
    later = await psycopg.AsyncConnection.connect(dsn, autocommit=True)
    pool = await asyncpg.create_pool(dsn, min_size=1, max_size=1)
    lite = await aiosqlite.connect(tmp_path / "shop.db")
    await lite.executescript(TABLE)
    engine = sqlalchemy.create_engine(dsn.replace(":", "+psycopg:", 1))

    def through(cursor, *statement, fetch=list):
        def way():
            with old, cursor() as opened:
                opened.execute(*statement)
                assert statement[0].startswith("UPDATE") or len(fetch(opened)) == 1

        return way

    def named():
        with new.transaction(), new.cursor("named") as cursor:
            return list(cursor.execute(f"{ALL} WHERE id = 1"))

    async def with_a_cursor():
        async with pool.acquire() as db, db.transaction():
            await (await db.cursor(f"{ALL} WHERE id = $1", 1)).fetch(1)

    async def with_the_orm(key):
        with Session(engine) as session:
            session.get(Doc, key)

    one, body = f"{ALL} WHERE id = %s", "SELECT body FROM docs WHERE id = "
    touch, as_dicts = "UPDATE docs SET state = 'new' WHERE id ", psycopg2.extras.RealDictCursor
    ways = {
        "psycopg": (lambda: new.execute(one, [1]), {READ}),
        "psycopg, its own": (lambda: new.execute(one, [2]), set()),
        "psycopg, binary": (lambda: new.execute(one, [1], binary=True), {READ}),
        "psycopg, streamed": (lambda: drained(new.cursor().stream(one, [1])), {READ}),
        "psycopg, named": (named, {READ}),
        "psycopg, no column": (lambda: later.execute(body + "%(id)s", {"id": 1}), {READ}),
        "psycopg, a change": (lambda: later.execute(touch + "= ANY(%s)", [[1]]), {WRITE}),
        "psycopg, many": (lambda: new.cursor().executemany(touch + "= %s", [[2], [1]]), {WRITE}),
        "psycopg, an iterator": (
            lambda: new.cursor().executemany(touch + "= %s", iter([[2], [1]])),
            {WRITE},
        ),
        "asyncpg, an iterator": (
            lambda: pool.executemany(touch + "= $1", iter([[2], [1]])),
            {WRITE},
        ),
        "psycopg2": (through(old.cursor, one, [1]), {READ}),
        "psycopg2, dicts": (through(lambda: old.cursor(cursor_factory=as_dicts), one, [1]), {READ}),
        "psycopg2, named": (
            through(lambda: old.cursor("named"), one, [1], fetch=lambda c: c.fetchall()),
            {READ},
        ),
        "psycopg2, a change": (through(old.cursor, touch + "IN %s", [(1, 2)]), {WRITE}),
        "asyncpg": (lambda: pool.fetch(f"{ALL} WHERE id = $1", 1), {READ}),
        "asyncpg, no column": (lambda: pool.fetchval(body + "$1", 1), {READ}),
        "asyncpg, a cursor": (with_a_cursor, {READ}),
        "asyncpg, a change": (lambda: pool.execute(touch + "= $1", 1), {WRITE}),
        "asyncpg, its own": (lambda: pool.execute(touch + "= $1", 2), set()),
        "aiosqlite": (lambda: using(lite.execute(body + "1"), drained), {READ}),
        "an ORM": (lambda: with_the_orm(1), {READ}),
        "an ORM, its own": (lambda: with_the_orm(2), set()),
    }
    try:
        kit = await judge(ways)
    finally:
        engine.dispose()
        for opened in (new, old, later, pool, lite):
            await settled(opened.close())

    [held] = [one for one in kit.trace.inventories if one.store.startswith("postgresql")]
    assert (sorted(item.owner for item in held.items), held.unread_because) == (
        ["north", "south"],
        "",
    )


SECURED = """
ALTER TABLE docs ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON docs USING (shop = current_setting('app.shop', true));
"""
FOR_THE_SESSION = "SELECT set_config('app.shop', %s, false)"


def setting_then_reading(connections, first, second, end="commit"):
    """Two steps' worth of work for each tenant, each on the pool's next connection."""

    def send(order):
        db = connections.pop(0)
        connections.append(db)
        cursor = db.cursor()
        if statement := first if order["key"] == "case-1" else second:
            cursor.execute(statement.replace("%s", f"'{order['org']}'"))
        cursor.execute(ALL)
        getattr(db, end)()

    return send


POOLS = {
    "one connection": (psycopg, 1, FOR_THE_SESSION, None, "commit", {LEFT, READ}),
    "more connections than steps": (psycopg2, 5, "SET app.shop TO %s", None, "commit", {LEFT}),
    "each step sets it": (psycopg, 1, FOR_THE_SESSION, FOR_THE_SESSION, "commit", {MAY_BE_LEFT}),
    "a rollback undoes it": (psycopg2, 1, FOR_THE_SESSION, None, "rollback", set()),
    "for the transaction": (psycopg, 1, "SET LOCAL app.shop = %s", None, "commit", set()),
}


@pytest.mark.parametrize("pool", POOLS)
async def test_row_level_security_on_a_pool(pool, dsn):
    driver, size, first, second, end, expected = POOLS[pool]
    with psycopg.connect(dsn) as db:
        db.execute(SECURED)
    connections = [driver.connect(dsn) for _ in range(size)]
    send = setting_then_reading(connections, first, second, end)
    kit = Harness(Sender(send, tenant_of=["input:0.org", "column:shop"]), checks=["isolation"])

    with suppress(CheckFailed):
        async with kit:
            for tenant in ("north", "south", "north"):
                await (await kit.start(tenant)).result()
            await take_inventory(kit)
    for db in connections:
        db.close()

    [held] = [one for one in kit.trace.inventories if one.store.startswith("postgresql")]
    assert found(kit.verdicts) == expected
    assert sorted(item.owner for item in held.items) == ["north", "south"]


@pytest.mark.parametrize("is_shared", [True, False])
async def test_a_setting_that_the_same_tenant_left(is_shared, dsn):
    def send(order):
        db = north if is_shared or order["org"] == "north" else south
        if order["key"] == "case-1":
            db.execute(FOR_THE_SESSION, [order["org"]])
        db.execute(ALL)

    connect = partial(psycopg.connect, dsn, autocommit=True)
    with connect() as north, connect() as south:
        north.execute(SECURED)
        adapter = Sender(send, tenant_of=["input:0.org", "column:shop"])
        kit = await run(adapter, "isolation", tenants=("north", "north", "south", "south"))

    assert found(kit.verdicts) == {LEFT if is_shared else MAY_BE_LEFT}


async def test_a_pool_that_resets_its_connections_leaves_nothing(dsn):
    async def send(order):
        async with pool.acquire() as db:
            await db.execute("SELECT set_config('app.shop', $1, false)", order["org"])
            await db.execute("UPDATE docs SET state = 'seen'")

    async with asyncpg.create_pool(dsn, min_size=1) as pool:
        await pool.execute(SECURED)
        kit = await run(Sender(send, tenant_of=["input:0.org", "column:shop"]), "isolation")

    assert found(kit.verdicts) == set()


async def test_a_schema_for_each_tenant(dsn):
    def under(path, statement="SELECT * FROM notes"):
        def way():
            with db.transaction():
                db.execute(f"SET LOCAL search_path TO {path}")
                db.execute(statement)

        return way

    with psycopg.connect(dsn, autocommit=True) as db:
        for name in ("north", "south"):
            db.execute(f"CREATE SCHEMA t_{name} CREATE TABLE notes (note text)")
            db.execute(f"INSERT INTO t_{name}.notes VALUES ('a')")
        await judge(
            {
                "its own": (under("t_south"), set()),
                "another's path": (under("t_north, public"), {READ}),
                "another's name": (under("t_south", "SELECT note FROM t_north.notes"), {READ}),
                "a table for all": (
                    under("t_south", "SELECT 1 FROM public.docs WHERE id = 2"),
                    set(),
                ),
            }
        )


async def test_rows_that_no_setting_shows_are_a_gap(dsn):
    with psycopg.connect(dsn, autocommit=True) as db:
        db.execute(SECURED)
        kit = await judge({"a read": (lambda: db.execute(ALL), set())})

    [held] = [one for one in kit.trace.inventories if one.store.startswith("postgresql")]
    assert (held.items, held.unread_because) == ((), "row-level security hides the rows of docs")


async def test_examining_changes_no_cursor_transaction_or_result(dsn, tmp_path):
    """The twin of each use runs outside any scenario."""
    traced = []
    lite = sqlite3.connect(tmp_path / "shop.db")
    lite.executescript(TABLE)
    lite.set_trace_callback(traced.append)
    new, old = psycopg.connect(dsn), psycopg2.connect(dsn)

    def use(db):
        traced.clear()
        cursor, other = db.cursor(), db.cursor()
        cursor.execute("SELECT body FROM docs ORDER BY id")
        seen = [getattr(cursor, "rownumber", None), cursor.row_factory, cursor.fetchone()]
        other.execute("UPDATE docs SET state = 'old'")
        seen += [other.rowcount, [*cursor], cursor.rowcount, cursor.fetchall()]
        if db is not lite:  # Our own connection must not wait for this one's lock.
            other.execute("LOCK docs")
        other.execute("DELETE FROM docs RETURNING id")
        seen.append(other.fetchmany(5))
        db.rollback()
        other.execute(ALL)
        seen += [sorted(other.fetchall()), [*traced]]
        db.rollback()
        return seen

    with closing(lite), closing(new), closing(old):
        bare, observed = [use(db) for db in (lite, new, old)], []
        ways = {
            type(db).__module__: (lambda db=db: observed.append(use(db)), {READ, WRITE, UNSCOPED})
            for db in (lite, new, old)
        }
        await judge(ways)

    assert observed == bare
