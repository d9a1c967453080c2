"""Each library's calls are recorded with their tenant, step, attempt, destination and data."""

import asyncio
import gzip
import json
import logging
import socket
import sqlite3
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import aiofiles
import aiohttp
import asyncpg
import httpx
import psycopg
import pytest
import requests
import responses
import respx
import sqlalchemy
import urllib3
from loguru import logger
from sqlalchemy.ext.asyncio import create_async_engine

from tenantkit import Destination, Settings
from tenantkit.checks.isolation.canaries import Canaries
from tests.api.surface import ROOT
from tests.observers.sender import Sender, found, run

LEAK = {("isolation/foreign-data", "violation")}
SHOWN = Settings(show_values=True)


def halves(note):
    yield note[:8].encode()
    yield note[8:].encode()


async def async_halves(note):
    for half in halves(note):
        yield half


async def with_httpx(url, **options):
    async with httpx.AsyncClient(verify=False) as client:
        assert (await client.post(url, **options)).text == "ok"


async def with_aiohttp(url, **options):
    async with aiohttp.ClientSession() as session, session.post(url, **options) as response:
        assert await response.text() == "ok"


def holders(kit):
    """For each call that holds a canary: its tenant, and the canary's."""
    canaries = Canaries(kit.trace.canaries)
    calls = kit.trace.outside_calls
    return [(c.tenant, t) for c in calls for t in {t for t, _ in canaries.within(c.values)}]


HTTP = {
    "httpx": lambda url, note: httpx.post(url, json={"note": note}, verify=False),
    "httpx streaming": lambda url, note: httpx.post(url, content=halves(note), verify=False),
    "httpx upload": lambda url, note: httpx.post(url, files={"f": note.encode()}, verify=False),
    "httpx async": lambda url, note: with_httpx(url, data={"note": note}),
    "httpx async streaming": lambda url, note: with_httpx(url, content=async_halves(note)),
    "requests": lambda url, note: requests.post(url, json={"note": note}),
    "requests streaming": lambda url, note: requests.post(url, data=halves(note)),
    "urllib3": lambda url, note: urllib3.request("POST", url, body=note),
    "urllib": lambda url, note: urllib.request.build_opener().open(url, note.encode()).close(),
    "aiohttp": lambda url, note: with_aiohttp(url, json={"note": note}),
    "aiohttp streaming": lambda url, note: with_aiohttp(url, data=async_halves(note)),
}


@pytest.mark.parametrize("send", HTTP.values(), ids=HTTP)
async def test_a_request_is_recorded_once_and_arrives_whole(send, eu):
    adapter = Sender(lambda order: send(f"{eu.url}/x?a=1", order["first"]))
    kit = await run(adapter, "isolation", settings=SHOWN)

    assert [
        (c.kind, c.operation, c.destination, c.tenant, c.step, c.attempt, c.is_read, c.took_effect)
        for c in kit.trace.outside_calls
    ] == [
        ("http", "POST", f"{eu.url}/x", name, "send", 1, True, True) for name in ("north", "south")
    ]
    assert all(kit.canary("north").encode() in body for body in eu.bodies)
    assert holders(kit) == [("north", "north"), ("south", "north")]
    assert found(kit.verdicts) == LEAK


@pytest.mark.parametrize(
    "send",
    [
        lambda url, note: httpx.post(url, content=note, follow_redirects=True, verify=False),
        lambda url, note: requests.post(url, data=note),
        lambda url, note: with_aiohttp(url, data=note),
    ],
    ids=["httpx", "requests", "aiohttp"],
)
async def test_each_hop_of_a_redirect_is_recorded(send, eu):
    adapter = Sender(lambda order: send(f"{eu.url}/moved", order["note"]))
    kit = await run(adapter, tenants=["north"], settings=SHOWN)

    calls = [(c.destination.removeprefix(eu.url), c.took_effect) for c in kit.trace.outside_calls]
    assert calls == [("/moved", False), ("/here", True)]
    assert holders(kit) == [("north", "north")] * 2


async def test_calls_that_mocks_answer_are_recorded(eu):
    async def send(order):
        assert httpx.post(eu.url, content=order["note"], verify=False).text == "respx"
        assert requests.post(eu.url, data=order["note"]).text == "responses"
        async with aiohttp.ClientSession() as session:
            assert (await session.post(eu.url, json=[order["note"]])).status == 201

    answer = mock.AsyncMock(return_value=mock.Mock(status=201))
    with (
        respx.mock() as routes,
        responses.RequestsMock() as replies,
        mock.patch.object(aiohttp.ClientSession, "_request", answer),
    ):
        routes.post(eu.url).respond(text="respx")
        replies.post(eu.url, "responses")
        kit = await run(Sender(send), tenants=["north"])

    assert (holders(kit), eu.bodies) == ([("north", "north")] * 3, [])


def in_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


POOL = ThreadPoolExecutor(1)
THREADS = {
    "to_thread": asyncio.to_thread,
    "run_in_executor": lambda work: asyncio.get_running_loop().run_in_executor(None, work),
    "a pool that tenants share": lambda work: POOL.submit(work).result(),
    "a thread of its own": in_a_thread,
    "a task": lambda work: asyncio.gather(asyncio.to_thread(work)),
}


@pytest.mark.parametrize("elsewhere", THREADS.values(), ids=THREADS)
async def test_a_call_from_another_thread_is_the_activitys(elsewhere, eu):
    kit = await run(Sender(lambda order: elsewhere(lambda: requests.post(eu.url, order["note"]))))

    assert holders(kit) == [("north", "north"), ("south", "south")]


async def test_a_sender_that_outlives_the_activity_that_started_it_is_nobodys(eu):
    queue, senders = asyncio.Queue(), []

    async def send_all():
        while True:
            requests.post(eu.url, await queue.get())
            queue.task_done()

    async def send(order):
        senders[:] = senders or [asyncio.create_task(send_all())]
        queue.put_nowait(order["note"])
        await queue.join()

    kit = await run(Sender(send), "isolation")
    senders[0].cancel()

    assert holders(kit) == [(None, "north"), (None, "south")]
    assert found(kit.verdicts) == set()


INSERT = "INSERT INTO notes (note) VALUES "


def with_sqlite(url, note, how="execute"):
    with closing(sqlite3.connect(url)) as db:
        cursor = db.execute("CREATE TABLE IF NOT EXISTS notes (note)")
        if how == "many":
            db.cursor().executemany(INSERT + "(?)", ([note] for _ in range(1)))
        else:
            cursor.execute(INSERT + "(:note)", {"note": note})
        assert db.execute("SELECT count(*) FROM notes").fetchone() == (1,)


def with_psycopg(port, work):
    with psycopg.connect(host="127.0.0.1", port=port, user="shop", dbname="postgres") as db:
        work(db)


async def with_async_psycopg(port, note):
    address = f"postgresql://shop:hunter2hunter2@127.0.0.1:{port}/postgres"
    async with await psycopg.AsyncConnection.connect(address) as db:
        await db.execute(INSERT + "(%s)", [psycopg.types.json.Json({"a": "x" * 99, "b": note})])


async def with_asyncpg(port, work):
    db = await asyncpg.connect(host="127.0.0.1", port=port, user="shop", database="postgres")
    await work(db)
    await db.close()


async def prepared(db, note):
    await (await db.prepare(INSERT + "($1)")).fetch(note)


def with_sqlalchemy(url, note):
    engine = sqlalchemy.create_engine(url)
    with engine.begin() as db:
        db.execute(sqlalchemy.text("CREATE TABLE IF NOT EXISTS notes (note text)"))
        db.execute(sqlalchemy.text(INSERT + "(:note)"), {"note": note})
    engine.dispose()


async def with_async_sqlalchemy(port, note):
    engine = create_async_engine(f"postgresql+asyncpg://shop@127.0.0.1:{port}/postgres")
    async with engine.begin() as db:
        await db.execute(sqlalchemy.text(INSERT + "(:note)"), {"note": note})
    await engine.dispose()


SQLITE = {
    "execute": with_sqlite,
    "executemany": lambda path, note: with_sqlite(path, note, "many"),
    "SQLAlchemy": lambda path, note: with_sqlalchemy(f"sqlite:///{path}", note),
}
POSTGRES = {
    "psycopg": lambda port, note: with_psycopg(
        port, lambda db: db.execute(INSERT + "(%s)", [note])
    ),
    "psycopg many": lambda port, note: with_psycopg(
        port, lambda db: db.cursor().executemany(INSERT + "(%s)", iter([[note]]))
    ),
    "psycopg async": with_async_psycopg,
    "asyncpg": lambda port, note: with_asyncpg(port, lambda db: db.execute(INSERT + "($1)", note)),
    "asyncpg many": lambda port, note: with_asyncpg(
        port, lambda db: db.executemany(INSERT + "($1)", iter([[note]]))
    ),
    "asyncpg prepared": lambda port, note: with_asyncpg(port, lambda db: prepared(db, note)),
    "asyncpg copy": lambda port, note: with_asyncpg(
        port, lambda db: db.copy_records_to_table("notes", records=[(note, "")])
    ),
    "SQLAlchemy on psycopg": lambda port, note: with_sqlalchemy(
        f"postgresql+psycopg://shop@127.0.0.1:{port}/postgres", note
    ),
    "SQLAlchemy on asyncpg": with_async_sqlalchemy,
}


def assert_one_insert_each(kit, destination):
    writes = [call for call in kit.trace.outside_calls if call.write]
    assert [(c.tenant, c.operation.split()[1], c.took_effect) for c in writes] == [
        ("north", "notes", True),
        ("south", "notes", True),
    ]
    assert all(Destination(destination).matches(call.destination) for call in writes)
    assert all(call.kind == "sql" and call.is_read for call in kit.trace.outside_calls)
    assert holders(kit) == [("north", "north"), ("south", "north")]
    assert found(kit.verdicts) == LEAK


@pytest.mark.parametrize("write", SQLITE.values(), ids=SQLITE)
async def test_a_statement_to_sqlite(write, tmp_path):
    adapter = Sender(lambda order: write(tmp_path / f"{order['org']}.db", order["first"]))

    assert_one_insert_each(await run(adapter, "isolation"), f"sqlite://{tmp_path}")


@pytest.mark.parametrize("write", POSTGRES.values(), ids=POSTGRES)
async def test_a_statement_to_postgres(write, postgres):
    kit = await run(Sender(lambda order: write(postgres, order["first"])), "isolation")

    assert_one_insert_each(kit, f"postgresql://127.0.0.1:{postgres}/postgres")
    assert "hunter2" not in repr(kit.trace)


def in_a_new_process(script, *arguments):
    head = "import asyncio, sys\nfrom tests.observers.sender import Sender, found, run\n"
    command = [sys.executable, "-c", head + script, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_statement_through_django(postgres):
    script = """
from django.conf import settings
from django.db import connection
place = {"HOST": "127.0.0.1", "PORT": sys.argv[1], "USER": "shop", "NAME": "postgres"}
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **place}})
def save(note):
    connection.cursor().execute("INSERT INTO notes (note) VALUES (%s)", [note])
kit = asyncio.run(run(Sender(lambda order: asyncio.to_thread(save, order["first"])), "isolation"))
print([call.destination for call in kit.trace.outside_calls if call.write])
print(found(kit.verdicts))
"""
    url = f"postgresql://127.0.0.1:{postgres}/postgres"
    assert in_a_new_process(script, postgres) == [str([url, url]), str(LEAK)]


def test_libraries_are_hooked_when_the_platform_imports_them_and_not_before(eu):
    script = """
import sqlite3
early = sqlite3.connect(":memory:")
def send(order):
    import requests
    requests.post(sys.argv[1], order["note"])
    early.execute("SELECT ?", [order["first"]])
kit = asyncio.run(run(Sender(send), "isolation"))
print([call.kind for call in kit.trace.outside_calls], found(kit.verdicts))
print({"httpx", "aiohttp", "psycopg", "asyncpg", "sqlalchemy", "django", "loguru"} & {*sys.modules})
"""
    assert in_a_new_process(script, eu.url) == [f"{['http', 'sql'] * 2} {LEAK}", "set()"]


def with_open(path, note):
    with open(path, "a") as file:
        json.dump({"note": note}, file)


def with_gzip(path, note):
    with gzip.open(path, "wt") as file:
        print(note, file=file)


async def with_aiofiles(path, note):
    async with aiofiles.open(path, "w") as file:
        await file.write(note)


FILES = {
    "open": with_open,
    "pathlib": lambda path, note: path.write_text(note),
    "never closed": lambda path, note: open(path, "w").write(note),
    "gzip": with_gzip,
    "aiofiles": with_aiofiles,
}


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("write", FILES.values(), ids=FILES)
async def test_a_file(write, tmp_path):
    kit = await run(Sender(lambda o: write(tmp_path / o["org"], o["first"])), "isolation")

    paths = [tmp_path / "north", tmp_path / "south"]
    assert [call.destination for call in kit.trace.outside_calls] == [p.as_uri() for p in paths]
    assert all(path.stat().st_size for path in paths)
    assert found(kit.verdicts) == LEAK


async def test_a_log_file_that_tenants_share_is_no_leak(tmp_path):
    handler = logging.FileHandler(tmp_path / "log", delay=True)

    def send(order):
        with_open(tmp_path / "appended", order["note"])
        handler.emit(logging.makeLogRecord({"msg": order["note"]}))

    with closing(handler):
        kit = await run(Sender(send), "isolation")

    assert found(kit.verdicts) == set()
    assert holders(kit) == [("north", "north")] * 2 + [("south", "south")] * 2


async def test_a_loguru_line_after_the_platform_has_reset_its_handlers():
    class Resets(Sender):
        def world(self, folder):
            logger.remove()
            super().world(folder)

    kit = await run(Resets(lambda order: logger.bind(n=order["first"]).info("hi")), "isolation")

    assert found(kit.verdicts) == LEAK


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_any_other_connection_is_listed_as_not_read(host, eu):
    async def send(order):
        socket.create_connection((host, eu.server_port)).close()
        (await asyncio.open_connection(host, eu.server_port))[1].close()

    kit = await run(Sender(send), "isolation", tenants=["north"])

    assert [(c.kind, c.is_read) for c in kit.trace.outside_calls] == [("connection", False)]
    assert kit.verdicts[0].notes == (f"seen and not read: tcp://{host}:{eu.server_port}",)


async def test_observing_can_be_turned_off(eu):
    adapter = Sender(lambda o: requests.post(eu.url, o["first"]), Destination(eu.url, region="eu"))

    kit = await run(adapter, "isolation", "residency", settings=Settings(observe=False))

    assert kit.trace.outside_calls == ()
    assert "were not observed" in kit.verdicts[0].notes[0]
    assert found(kit.verdicts) == {("outside/not-observed", "inconclusive")}
