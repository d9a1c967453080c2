"""Every public way to send a statement is read, as checked against what a database holds."""

import asyncio
import io
import sqlite3
from contextlib import closing
from sqlite3 import connect

import aiosqlite
import asyncpg
import psycopg
import psycopg2.extras
import psycopg2.sql
import pytest
import sqlalchemy
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session
from tqdm import tqdm

from tenantkit import Destination
from tests.observers.sender import Sender, found, run
from tests.observers.test_observers import async_halves
from tests.observers.test_ways_http import using
from tests.observers.ways import assert_each_is_read, settled

INSERT = "INSERT INTO notes (note) VALUES "
COPY = "COPY notes (note) FROM STDIN"
NOTES = sqlalchemy.Table("notes", sqlalchemy.MetaData(), sqlalchemy.Column("note", sqlalchemy.Text))


def one_pass(note):
    return tqdm(([note] for _ in range(1)), total=1, disable=True)


class Indexed:
    def __init__(self, *items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


def into_blob(write):
    def way(db, note):
        row = db.execute(INSERT + f"(zeroblob({len(note)}))").lastrowid
        with db.blobopen("notes", "note", row) as blob:
            write(blob, note.encode())

    return way


def from_memory(db, note):
    with closing(connect(":memory:")) as other:
        other.executescript(f"CREATE TABLE notes (note); {INSERT} ('{note}')")
        other.backup(db)


def attached(db, note):
    with closing(connect(":memory:", isolation_level=None)) as other:
        other.execute("SELECT 1")
        other.execute("ATTACH ? AS there", [db.execute("PRAGMA database_list").fetchone()[2]])
        other.execute("INSERT INTO there.notes VALUES (?)", [note])


class OwnCursor(sqlite3.Cursor):
    def execute(self, *args):
        return super().execute(*args)


SQLITE = {
    "execute": lambda db, n: db.execute(INSERT + "(?)", [n]),
    "by name": lambda db, n: db.execute(INSERT + "(:n)", {"n": n}),
    "a literal": lambda db, n: db.execute(INSERT + f"('{n}')"),
    "bytes": lambda db, n: db.execute(INSERT + "(?)", [memoryview(n.encode())]),
    "a row that is only indexed": lambda db, n: db.execute(INSERT + "(?)", Indexed(n)),
    "executemany": lambda db, n: db.executemany(INSERT + "(?)", [["a"], [n]]),
    "executemany, one pass": lambda db, n: db.cursor().executemany(INSERT + "(?)", one_pass(n)),
    "executemany, indexed": lambda db, n: db.executemany(INSERT + "(?)", Indexed([n])),
    "executescript": lambda db, n: db.executescript(f"SELECT ';'; {INSERT} ('{n}')"),
    "in a transaction": lambda db, n: db.executescript(f"BEGIN; {INSERT} ('{n}'); COMMIT;"),
    "a cursor made directly": lambda db, n: sqlite3.Cursor(db).execute(INSERT + "(?)", [n]),
    "a cursor class": lambda db, n: db.cursor(OwnCursor).execute(INSERT + "(?)", [n]),
    "through the class": lambda db, n: sqlite3.Cursor.execute(db.cursor(), INSERT + "(?)", [n]),
    "a blob": into_blob(lambda blob, data: blob.write(data)),
    "a blob's slice": into_blob(lambda blob, data: blob.__setitem__(slice(None), data)),
    "backup": from_memory,
    "an attached database": attached,
}
AIOSQLITE = {
    "execute": lambda db, n: db.execute(INSERT + "(?)", [n]),
    "executemany": lambda db, n: db.executemany(INSERT + "(?)", one_pass(n)),
    "executescript": lambda db, n: db.executescript(f"{INSERT} ('{n}')"),
    "execute_insert": lambda db, n: db.execute_insert(INSERT + "(?)", [n]),
    "execute_fetchall": lambda db, n: db.execute_fetchall(INSERT + "(?)", [n]),
    "a cursor": lambda db, n: using(db.cursor(), lambda c: c.execute(INSERT + "(?)", [n])),
}
SQLALCHEMY = {
    "text": lambda db, n: db.execute(sqlalchemy.text(INSERT + "(:n)"), {"n": n}),
    "executemany": lambda db, n: db.execute(NOTES.insert(), [{"note": "a"}, {"note": n}]),
    "returning": lambda db, n: db.execute(
        NOTES.insert().returning(NOTES.c.note), [{"note": "a"}, {"note": n}]
    ),
    "exec_driver_sql": lambda db, n: db.exec_driver_sql(INSERT + f"('{n}')"),
}


@pytest.fixture
def path(tmp_path):
    with closing(connect(tmp_path / "shop.db")) as db:
        db.execute("CREATE TABLE notes (note)")
    return tmp_path / "shop.db"


def taken_from_sqlite(path, note):
    with closing(connect(path, isolation_level=None)) as db:
        return note in str(db.execute("DELETE FROM notes RETURNING note").fetchall())


@pytest.mark.parametrize("opened", ["in the activity", "before the scenario"])
async def test_sqlite(opened, path):
    with closing(connect(path, isolation_level=None)) as early:

        def attempt(way, note):
            with closing(connect(path, isolation_level=None)) as late:
                way(late if opened == "in the activity" else early, note)
            return taken_from_sqlite(path, note)

        await assert_each_is_read(SQLITE, attempt, f"sqlite://{path}")


async def test_vacuum_into(path, tmp_path):
    def attempt(_, note):
        with closing(connect(path, isolation_level=None)) as db:
            db.execute(INSERT + "(?)", [note])
            db.execute("VACUUM INTO ?", [str(tmp_path / "copy")])
        return taken_from_sqlite(tmp_path / "copy", note)

    await assert_each_is_read({"vacuum": None}, attempt, f"sqlite://{tmp_path}/copy")


async def test_aiosqlite_whose_thread_is_older_than_the_scenario(path):
    async with aiosqlite.connect(path, isolation_level=None) as db:

        async def attempt(way, note):
            await way(db, note)
            return taken_from_sqlite(path, note)

        await assert_each_is_read(AIOSQLITE, attempt, f"sqlite://{path}")


class Native(SQLiteDialect_pysqlite):
    """As a dialect whose driver has no hook, and which sends many rows in its own way."""

    supports_statement_cache = True
    received = []

    def do_executemany(self, cursor, statement, parameters, context=None):
        self.received.append(parameters)


async def test_sqlalchemy_on_a_dialect_of_its_own(path):
    sqlalchemy.dialects.registry.register("sqlite.native", __name__, "Native")
    engine = sqlalchemy.create_engine(f"sqlite+native:///{path}")

    def attempt(way, note):
        with Session(engine) as session:
            way(session, note)
        return note in str(Native.received)

    await assert_each_is_read({"many": SQLALCHEMY["executemany"]}, attempt, f"sqlite://{path}")
    engine.dispose()


@pytest.fixture
def server(postgres):
    class Server:
        dsn = f"postgresql://shop@127.0.0.1:{postgres}/postgres"
        url = dsn.replace("shop@", "")

        def took(self, note):
            rows = own.execute("DELETE FROM notes RETURNING note").fetchall()
            return note in str(rows)

    with psycopg.connect(Server.dsn, autocommit=True) as own:
        own.execute("TRUNCATE notes")
        keep = f"keep(text) RETURNS int LANGUAGE sql AS '{INSERT} ($1); SELECT 1'"
        own.execute(f"CREATE OR REPLACE FUNCTION {keep}")
        yield Server()


@pytest.mark.parametrize(
    "driver",
    ["pysqlite", "aiosqlite", "psycopg", "psycopg2", "asyncpg", "psycopg_async"],
)
async def test_sqlalchemy(driver, path, request):
    server = None if "sqlite" in driver else request.getfixturevalue("server")
    url = server.dsn.replace(":", f"+{driver}:", 1) if server else f"sqlite+{driver}:///{path}"
    is_async = "async" in driver or "aio" in driver
    engine = (create_async_engine if is_async else sqlalchemy.create_engine)(url)

    async def attempt(way, note):
        await using(engine.begin(), lambda db: way(db, note))
        return server.took(note) if server else taken_from_sqlite(path, note)

    await assert_each_is_read(SQLALCHEMY, attempt, server.url if server else f"sqlite://{path}")
    await settled(engine.dispose())


async def drained(rows):
    return [row async for row in rows] if hasattr(rows, "__aiter__") else list(rows)


async def prepared_twice(db, note):
    for value in ("a", note):
        await settled(db.execute(INSERT + "(%s)", [value], prepare=True))


def client_cursor(db):
    return (psycopg.AsyncClientCursor if hasattr(db, "__aenter__") else psycopg.ClientCursor)(db)


def with_libpq_prepared(db, note):
    db.pgconn.prepare(b"mine", f"{INSERT} ($1)".encode())
    db.pgconn.exec_prepared(b"mine", [note.encode()])


async def server_cursor(db, note):
    async def fetch(cursor):
        await settled(cursor.execute("SELECT keep(%s)", [note]))
        await settled(cursor.fetchall())

    await using(db.transaction(), lambda _: using(db.cursor("named"), fetch))


PSYCOPG = {
    "execute": lambda db, n: db.execute(INSERT + "(%s)", [n]),
    "by keyword": lambda db, n: db.cursor().execute(query=INSERT + "(%(n)s)", params={"n": n}),
    "composed": lambda db, n: db.execute(psycopg.sql.SQL(INSERT + "({})").format(n)),
    "json": lambda db, n: db.execute(INSERT + "(%s)", [psycopg.types.json.Json(["x" * 99, n])]),
    "prepared": prepared_twice,
    "executemany": lambda db, n: db.cursor().executemany(INSERT + "(%s)", one_pass(n)),
    "client cursor": lambda db, n: client_cursor(db).execute(INSERT + "(%s)", [n]),
    "server cursor": server_cursor,
    "stream": lambda db, n: drained(db.cursor().stream("SELECT keep(%s)", [n])),
    "copy rows": lambda db, n: using(db.cursor().copy(COPY), lambda copy: copy.write_row([n])),
    "copy blocks": lambda db, n: using(db.cursor().copy(COPY), lambda copy: copy.write(n)),
    "pipeline": lambda db, n: using(db.pipeline(), lambda _: db.execute(INSERT + "(%s)", [n])),
    "libpq": lambda db, n: db.pgconn.exec_(f"{INSERT} ('{n}')".encode()),
    "libpq parameters": lambda db, n: db.pgconn.exec_params(b"SELECT keep($1)", [n.encode()]),
    "libpq prepared": with_libpq_prepared,
}


def large_object(db, note):
    db.autocommit = False
    stored = db.lobject(0, "wb")
    stored.write(note.encode())
    db.cursor().execute(INSERT + "(convert_from(lo_get(%s), 'utf8'))", [stored.oid])
    db.commit()
    db.autocommit = True


def with_factory(factory):
    return lambda db, n: db.cursor(cursor_factory=factory).execute(INSERT + "(%s)", [n])


extras = psycopg2.extras
PSYCOPG2 = {
    "execute": lambda db, n: db.cursor().execute(INSERT + "(%s)", [n]),
    "by keyword": lambda db, n: db.cursor().execute(query=INSERT + "(%(n)s)", vars={"n": n}),
    "composed": lambda db, n: db.cursor().execute(
        psycopg2.sql.SQL(INSERT + "({})").format(psycopg2.sql.Literal(n))
    ),
    "json": lambda db, n: db.cursor().execute(INSERT + "(%s)", [extras.Json([n])]),
    "executemany": lambda db, n: db.cursor().executemany(INSERT + "(%s)", one_pass(n)),
    "DictCursor": with_factory(extras.DictCursor),
    "RealDictCursor": with_factory(extras.RealDictCursor),
    "NamedTupleCursor": with_factory(extras.NamedTupleCursor),
    "execute_values": lambda db, n: extras.execute_values(db.cursor(), INSERT + "%s", [[n]]),
    "execute_batch": lambda db, n: extras.execute_batch(db.cursor(), INSERT + "(%s)", [[n]]),
    "callproc": lambda db, n: db.cursor().callproc("keep", [n]),
    "copy_from": lambda db, n: db.cursor().copy_from(io.StringIO(n), "notes", columns=["note"]),
    "copy_expert": lambda db, n: db.cursor().copy_expert(COPY, io.BytesIO(n.encode())),
    "large object": large_object,
}


def asyncpg_ways(folder):
    def prepared(work):
        async def way(db, note):
            await work(await db.prepare("SELECT keep($1)"), note)

        return way

    def copy(source):
        return lambda db, n: db.copy_to_table("notes", source=source(n), columns=["note"])

    def as_path(note):
        (folder / "rows").write_text(note)
        return folder / "rows"

    async def fetched(cursor):
        await (await cursor).fetch(1)

    def in_transaction(work):
        return lambda db, n: using(db.transaction(), lambda _: work(db.cursor(select, n)))

    def copy_records(records):
        return lambda db, n: db.copy_records_to_table("notes", records=records(n), columns=["note"])

    async def async_rows(note):
        yield [note]

    select, fetches = "SELECT keep($1)", ("fetch", "fetchrow", "fetchval")
    many = ("executemany", "fetchmany")
    return {
        "a literal": lambda db, n: db.execute(INSERT + f"('{n}')"),
        **{m: lambda db, n, m=m: getattr(db, m)(select, n) for m in ("execute", *fetches)},
        **{m: lambda db, n, m=m: getattr(db, m)(select, one_pass(n)) for m in many},
        **{f"prepared {m}": prepared(lambda s, n, m=m: getattr(s, m)(n)) for m in fetches},
        **{f"prepared {m}": prepared(lambda s, n, m=m: getattr(s, m)([[n]])) for m in many},
        "cursor": in_transaction(fetched),
        "cursor, iterated": in_transaction(drained),
        "copy records": copy_records(one_pass),
        "copy async records": copy_records(async_rows),
        "copy a file": copy(lambda n: io.BytesIO(n.encode())),
        "copy a path": copy(as_path),
        "copy a buffer": copy(lambda n: memoryview(n.encode())),
        "copy a generator": copy(async_halves),
        "copy out": lambda db, n: db.copy_from_query(f"SELECT keep('{n}')", output=io.BytesIO()),
    }


async def open_psycopg2(dsn):
    db = psycopg2.connect(dsn)
    db.autocommit = True
    return db


DRIVERS = {
    "psycopg": (lambda dsn: psycopg.connect(dsn, autocommit=True), lambda _: PSYCOPG),
    "psycopg async": (
        lambda dsn: psycopg.AsyncConnection.connect(dsn, autocommit=True),
        lambda _: PSYCOPG,
    ),
    "psycopg2": (open_psycopg2, lambda _: PSYCOPG2),
    "asyncpg": (asyncpg.connect, asyncpg_ways),
}


@pytest.mark.parametrize(
    "opened", ["in the activity", pytest.param("before the scenario", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("driver", DRIVERS)
async def test_postgres(driver, opened, server, tmp_path):
    open_one, ways = DRIVERS[driver]
    early = await settled(open_one(server.dsn))

    async def attempt(way, note):
        late = await settled(open_one(server.dsn))
        await settled(way(late if opened == "in the activity" else early, note))
        await settled(late.close())
        return server.took(note)

    await assert_each_is_read(ways(tmp_path), attempt, server.url)
    await settled(early.close())


async def test_a_pool_and_a_cancelled_statement_leave_nothing_unread(server):
    async with asyncpg.create_pool(server.dsn, min_size=1) as pool:

        async def attempt(_, note):
            with pytest.raises(TimeoutError):
                await pool.execute("SELECT pg_sleep(60)", timeout=0.05)
            await asyncio.gather(pool.execute(INSERT + "($1)", note), pool.fetch("SELECT 1"))
            return server.took(note)

        await assert_each_is_read({"pool": None}, attempt, server.url)


async def test_a_database_that_is_declared_by_way_of_a_link(path, tmp_path):
    (link := tmp_path / "link").symlink_to(path)

    def send(order):
        with closing(connect(link)) as db:
            db.execute("SELECT 1")

    kit = await run(Sender(send, Destination(f"sqlite://{link}", tenant="north")), "isolation")

    assert found(kit.verdicts) == {("isolation/foreign-destination", "violation")}
