"""Observing changes nothing: the same uses, with and without it, and what is left afterwards."""

import asyncio
import copy
import dataclasses
import http.client
import inspect
import io
import logging
import os
import pickle
import shutil
import socket
import sqlite3
import sys
import threading
import weakref
from contextlib import closing
from os import write
from types import SimpleNamespace
from unittest import mock

import aiohttp
import aiosqlite
import asyncpg
import httpx
import psycopg
import psycopg2.extras
import pytest
import redis
import redis.asyncio
import requests
from loguru import logger
from temporalio import activity, workflow
from tqdm import tqdm

from tenantkit import Settings
from tenantkit.runtime.observers import patches
from tests.observers.sender import Sender, found, run
from tests.observers.test_observers import LEAK
from tests.observers.test_ways_http import TRUSTING, using
from tests.observers.ways import leak_through, settled

USES = {}


def use(function):
    USES[function.__name__] = function
    return function


async def outcome(work, *args):
    try:
        return await settled(work(*args))
    except Exception as error:
        return type(error), str(error), type(error.__context__)


async def outcomes(*works):
    return [await outcome(work) for work in works]


def rows(count=3):
    return tqdm(((n,) for n in range(count)), total=count, disable=True)


def failing(first):
    yield first
    raise KeyError("the source broke")


def memory(**options):
    db = sqlite3.connect(":memory:", **options)
    db.execute("CREATE TABLE t(n UNIQUE)")
    return db


@use
async def rows_of_every_shape(at):
    with closing(memory()) as db:
        given = (rows(), iter([[5]]), {(6,)}, {(7,): 0}, failing([8]), 9, None, [[1, 2]], "a")
        results = [await outcome(db.executemany, "INSERT INTO t VALUES (?)", g) for g in given]
        return [getattr(r, "rowcount", r) for r in results], db.execute(
            "SELECT * FROM t"
        ).fetchall()


@use
async def sqlite_errors(at):
    db = memory()
    results = await outcomes(
        lambda: db.execute("SELEC"),
        lambda: db.execute(),
        lambda: db.execute(b"SELECT 1"),
        lambda: db.execute(sql="SELECT 1"),
        lambda: db.execute("SELECT ?", [object]),
        lambda: db.execute("SELECT ?", iter([1])),
        lambda: db.executescript("INSERT INTO t VALUES (1); INSERT INTO t VALUES (1)"),
        lambda: asyncio.to_thread(db.backup, None),
    )
    db.close()
    return results, await outcome(db.execute, "SELECT 1")


@use
def sqlite_classes(at):
    class Connection(sqlite3.Connection):
        def cursor(self, *, dictionary=False):
            return super().cursor()

    with closing(memory()) as db, closing(memory(factory=Connection)) as own:
        kinds = type(db), type(db.cursor()), type(db.execute("SELECT 1"))
        return kinds, type(own) is Connection, type(own.cursor(dictionary=True))


@use
def sqlite_callbacks_and_state(at):
    with closing(memory()) as db:
        traced = []
        db.set_trace_callback(traced.append)
        db.text_factory, db.row_factory = lambda text: traced.append(text), sqlite3.Row
        cursor = db.execute("INSERT INTO t VALUES (?)", ["a"])
        state = db.in_transaction, db.total_changes, cursor.lastrowid, cursor.description
        changes = tuple(db.execute("SELECT changes(), n FROM t").fetchone())
        db.set_authorizer(lambda action, *_: int(action == sqlite3.SQLITE_PRAGMA))
        return traced, state, changes, db.execute("SELECT 2").fetchone()[0]


@use
def sqlite_row_factories(at):
    with closing(memory()) as db:
        cursor = db.execute("SELECT 1 AS n UNION SELECT 2 UNION SELECT 3")
        seen = [cursor.row_factory, next(cursor)]
        cursor.row_factory = sqlite3.Row
        seen += [cursor.row_factory, cursor.fetchone()["n"]]
        cursor.row_factory = None
        return seen, cursor.fetchall(), cursor.execute("SELECT 4").fetchall()


@use
def postgres_cursors(at):
    results = []
    with closing(psycopg2.connect(at.dsn)) as db:
        for factory in (None, psycopg2.extras.DictCursor, psycopg2.extras.NamedTupleCursor):
            cursor = db.cursor(cursor_factory=factory)
            cursor.execute("SELECT generate_series(1, 3) AS n")
            results += [cursor.rownumber, repr(cursor.fetchone()), repr([*cursor])]
    return results


@use
def a_trace_callback_from_before(at):
    at.traced.clear()
    at.early.execute("SELECT ?", [1])
    return [*at.traced]


@use
async def aiosqlite_results(at):
    async with aiosqlite.connect(":memory:") as db:
        return await outcomes(lambda: db.execute_fetchall("SELECT 1"), lambda: db.execute("NO"))


@use
async def postgres_results(at):
    with psycopg.connect(at.dsn, autocommit=True) as new, closing(psycopg2.connect(at.dsn)) as old:
        other, results = await asyncpg.connect(at.dsn), []
        for cursor in (new.cursor(), old.cursor()):
            cursor.execute("CREATE TEMP TABLE t(n int)")
            cursor.executemany("INSERT INTO t VALUES (%s)", rows())
            results += [type(cursor), type(cursor.connection), cursor.rowcount]
            for given in (5, failing([1]), [[1, 2]]):
                results.append(await outcome(cursor.executemany, "SELECT %s", given))
            results.append(await outcome(cursor.execute, "SELEC"))
        for given in (rows(), 5, failing([1]), [["a"]]):
            results.append(await outcome(other.executemany, "SELECT $1::int", given))
        await other.close()
    return results, await outcome(new.execute, "SELECT 1"), await outcome(other.fetch, "SELECT 1")


@use
def copying_and_pickling_functions(at):
    functions = [open, io.open, sqlite3.connect, os.replace, os.write, write, shutil.copyfile]
    functions += [socket.getaddrinfo, psycopg2.connect, aiohttp.request, requests.Session.send]
    return [
        (copy.deepcopy(one) is one, pickle.loads(pickle.dumps(one)) == one, one.__name__)
        for one in functions
    ]


@use
def looking_at_functions(at):
    class Holder:
        put = os.write

    methods = httpx.AsyncClient._send_single_request, asyncpg.Connection.execute
    described = [(inspect.iscoroutinefunction(m), str(inspect.signature(m))) for m in methods]
    return described, Holder().put == os.write, os.rename in os.supports_dir_fd


@use
async def files(at):
    path = at.folder / "file"
    with open(path, "w+") as file:
        results = [type(file), sorted(vars(file)), sorted(vars(file.buffer.raw)), file.write("é")]
        results += [path.read_bytes(), file.tell(), await outcome(file.write, b"a")]
    with open(path, "rb") as reading:
        results += await outcomes(lambda: file.write("a"), lambda: reading.write(b"a"))
    return results + await outcomes(
        lambda: os.write(-1, b"a"),
        lambda: os.replace(at.folder / "none", path),
        lambda: os.link(path, path),
        lambda: shutil.copyfile(path, path),
    )


@use
def a_file_that_is_dropped_is_closed_at_once(at):
    file = open(at.folder / "dropped", "w")
    file.write("a")
    left = weakref.ref(file)
    del file
    return left(), (at.folder / "dropped").read_text()


@use
async def bad_requests(at):
    async with aiohttp.ClientSession() as session:
        return await outcomes(
            lambda: session.post("http://127.0.0.1:port/"),
            lambda: session.post(5),
            lambda: session.post(at.url, params={"a": None}),
            lambda: session.post(at.url, json=object()),
            lambda: session.post(at.url, data="a", json="a"),
            lambda: requests.post("http://127.0.0.1:port/"),
            lambda: httpx.post("ftp://127.0.0.1/", verify=TRUSTING),
            lambda: http.client.HTTPConnection(at.url[7:]).request("GET", "/a b"),
        )


@use
async def bodies(at):
    def pieces():
        return tqdm(iter([b"a", b"b"]), total=2, disable=True)

    async def with_aiohttp():
        async with aiohttp.request("POST", at.url, data=io.BytesIO(b"c")) as answer:
            return type(answer), await answer.text()

    def streamed():
        answer = httpx.post(at.url, content=pieces(), verify=TRUSTING)
        return type(answer.request.stream), answer.text

    return await outcomes(
        streamed,
        with_aiohttp,
        lambda: requests.post(at.url, pieces()).text,
        lambda: using(httpx.AsyncClient(verify=TRUSTING), lambda c: c.post(at.url, content=5)),
    )


@use
async def reading_files(at):
    (at.folder / "lines").write_text("a\nb\n")
    with open(at.folder / "lines", "rb", 0) as raw, open(at.folder / "lines") as text:
        results = [raw.read(1), raw.readinto(bytearray(2)), raw.tell(), next(text), text.read()]
        results += await outcomes(lambda: raw.readinto(b"a"), lambda: raw.read("a"))
    return results + await outcomes(raw.read, lambda: os.read(-1, 1), lambda: os.remove(at.folder))


@use
async def response_streams(at):
    with httpx.stream("GET", at.url, verify=TRUSTING) as streamed:
        results = [streamed.is_stream_consumed, isinstance(streamed.stream, httpx.SyncByteStream)]
        results += [list(streamed.iter_raw(1)), streamed.is_closed, await outcome(streamed.read)]
    with requests.get(at.url, stream=True) as answer:
        results += [answer.raw.read(1), answer.raw.tell(), answer.raw.read(), answer.raw.closed]
    async with aiohttp.request("GET", at.url) as answer:
        return results, await answer.content.readexactly(1), await answer.read()


@use
async def redis_results(at):
    async def work(client):
        lock = client.lock("lock", timeout=60)
        return await outcomes(
            client.flushall,
            lambda: client.pipeline().set("a", 1).incr("a").get("a").execute(),
            lambda: client.pipeline().lpop("a").get("a").execute(),
            lambda: client.pipeline().execute_command("NO").get("a").execute(),
            lambda: client.set("a", None),
            lambda: client.execute_command("EVAL", "return 1"),
            lock.acquire,
            lock.release,
            lock.release,
        )

    return [await using(library.from_url(at.redis), work) for library in (redis, redis.asyncio)]


@use
async def sockets(at):
    with socket.socket() as own:
        return type(own), await outcomes(
            lambda: own.send(b"a"),
            lambda: own.send("a"),
            lambda: own.connect("a"),
            lambda: own.sendmsg(5),
        )


class Counted:
    texts = 0

    def __repr__(self):
        self.texts += 1
        raise RuntimeError("the row is detached")


@use
def log_lines(at):
    shop, row, root = logging.getLogger("shop"), Counted(), logging.getLogger()
    at.caplog.clear()
    shop.info("saved %s", row)
    logging.LoggerAdapter(shop).info("saved %s", row)
    shop.warning("late", stack_info=False)
    lines = [(line.msg, line.funcName, line.lineno) for line in at.caplog.records]
    return lines, row.texts, root.level, len(root.handlers), shop.isEnabledFor(logging.INFO)


@use
def loguru_lines(at):
    at.lines.clear()
    row = Counted()
    logger.info("saved {}", row)
    logger.opt(lazy=True).info("saved {}", row.__repr__)
    logger.warning("late")
    return [*at.lines], row.texts


@pytest.fixture
def at(eu, tmp_path, caplog, postgres, redis_url):
    with closing(sqlite3.connect(":memory:")) as early:
        dsn = f"postgresql://shop@127.0.0.1:{postgres}/postgres"
        place = SimpleNamespace(url=eu.url, folder=tmp_path, caplog=caplog, early=early, dsn=dsn)
        place.traced, place.lines, place.redis = [], [], redis_url
        early.set_trace_callback(place.traced.append)
        logger.remove()
        sink = logger.add(place.lines.append, level="WARNING", format="{function}:{line}")
        yield place
        logger.remove(sink)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
async def test_each_use_ends_as_it_does_unobserved(at, eu):
    async def attempt(work, _=None):
        eu.bodies.clear()
        return await settled(work(at)), [*eu.bodies]

    bare = {name: await attempt(work) for name, work in USES.items()}
    kit, observed = await leak_through(USES, attempt)

    assert {call.kind for call in kit.trace.outside_calls} >= {"http", "sql", "redis", "file"}
    for name, (result, _) in observed.items():
        assert (name, result) == (name, bare[name])


def everything():
    classes = [sqlite3.Cursor, io.TextIOWrapper, io.FileIO, socket.SocketType, socket.socket]
    classes += [httpx.Client, aiohttp.ClientSession, threading.Thread, logging.Logger]
    classes += [psycopg.Connection, psycopg2.extensions.cursor, http.client.HTTPConnection]
    owners = [*classes, os, shutil, socket, sqlite3, psycopg, aiohttp, sys.modules["builtins"]]
    members = {(o.__name__, name): id(value) for o in owners for name, value in vars(o).items()}
    return members, id(write), [*sys.meta_path], [*logging.getLogger().handlers]


async def test_after_a_scenario_every_object_is_the_original():
    await run(Sender(lambda _: None), tenants=["north"])  # Imports add names to modules.
    before, during = everything(), []

    await run(Sender(lambda _: during.append(everything())), tenants=["north"])

    assert everything() == before != during[0]


async def test_a_mock_that_is_put_over_a_hook_outlives_the_scenario():
    original, patcher = requests.Session.send, mock.patch.object(requests.Session, "send")

    await run(Sender(lambda _: patcher.start()), tenants=["north"])
    assert isinstance(requests.Session.send, mock.Mock)
    patcher.stop()
    patches.remove_leftovers()

    assert requests.Session.send is original


async def test_a_mock_that_is_taken_off_in_a_scenario_costs_the_next_no_hook(tmp_path):
    patcher = mock.patch.object(shutil, "copyfile", print)
    patcher.start()
    await run(Sender(lambda _: patcher.stop()), tenants=["north"])

    kit = await run(Sender(lambda _: shutil.copyfile(__file__, tmp_path / "a")), tenants=["north"])

    assert [call.operation for call in kit.trace.outside_calls] == ["copy"]


async def test_a_module_that_is_imported_in_a_scenario_keeps_no_hook(tmp_path, monkeypatch):
    (tmp_path / "takes_write.py").write_text("from os import write as put")
    monkeypatch.syspath_prepend(tmp_path)

    await run(Sender(lambda _: __import__("takes_write")), tenants=["north"])

    assert sys.modules.pop("takes_write").put is os.write is sys.modules[os.name].write


@workflow.defn(sandboxed=False)
class Greets:
    @workflow.run
    async def run(self, name: str) -> None:
        workflow.logger.info("hello %s", name)


@dataclasses.dataclass
class Customer:
    note: str
    hidden: str = dataclasses.field(default="", repr=False)


SHOP = logging.getLogger("twin.shop")
LINES = {
    "an argument": (lambda note: SHOP.info("saw %s", note), LEAK),
    "a dataclass": (lambda note: SHOP.log(logging.INFO, "saw %s", Customer(note)), LEAK),
    "the activity's logger": (lambda note: activity.logger.info("saw", extra={"n": note}), LEAK),
    "a field that is not shown": (lambda note: SHOP.info("saw %s", Customer("", note)), set()),
    "a debug line": (lambda note: SHOP.debug("saw %s", note), set()),
}


async def test_a_workflows_line_that_is_switched_off_is_searched(tenant_harness, caplog):
    settings = Settings(show_values=True)
    async with tenant_harness(workflows=[Greets], settings=settings) as kit:
        await kit.execute_workflow(Greets, "ada")

    [line] = [message for message in kit.trace.messages if message.kind == "log"]
    assert (line.values[0].data["args"], caplog.records) == (["ada"], [])


@pytest.mark.parametrize(("log", "findings"), LINES.values(), ids=LINES)
async def test_a_line_that_is_switched_off_is_searched_and_goes_nowhere(log, findings, caplog):
    kit = await run(Sender(lambda order: log(order["first"])), "isolation")

    assert (found(kit.verdicts), caplog.records) == (findings, [])
