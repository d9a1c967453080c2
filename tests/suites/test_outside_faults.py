"""Outside calls that fail, attempts that overlap, and cases that take turns."""

import asyncio
import contextlib
import http.server
import sqlite3
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import httpx
import pytest
import requests
import sqlalchemy
from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError

from tenantkit import Effect, Fault, IsolationSuite, RecoverySuite
from tests.suites.shop import ROWS, STORE, Shop, step, verdicts_of


class Provider(http.server.BaseHTTPRequestHandler):
    """Each POST is an effect, unless it has the idempotency key of an earlier one."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        effect = Effect(*self.path.split("/", 2)[1:])
        if "idempotency-key" not in self.headers or effect not in ROWS:
            ROWS.append(effect)
        self.do_GET()

    def do_GET(self):
        is_there = Effect(*self.path.split("/", 2)[1:]) in ROWS
        self.send_response(200 if is_there else 204)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *args): ...


@workflow.defn
class Works:
    @workflow.run
    async def run(self, order: dict) -> str:
        await step("work", order)
        return "done"


class Connected(Shop):
    def __init__(self, work):
        super().__init__(Works, activity.defn(name="work")(as_new(work)))

    def world(self, folder):
        super().world(folder)
        STORE.update(db=folder / "shop.db", lock=threading.Lock(), async_lock=asyncio.Lock())
        with connect() as db:
            db.execute("CREATE TABLE counts (org PRIMARY KEY, n)")
            db.execute("CREATE TABLE counted (id PRIMARY KEY)")
            db.execute("INSERT INTO counts VALUES ('north', 0), ('south', 0)")
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            STORE["url"] = f"http://127.0.0.1:{server.server_port}"
            with ThreadPoolExecutor(4) as STORE["threads"]:
                yield
            server.shutdown()

    def workers(self, client):
        return self.worker_with(client, activity_executor=STORE["threads"])

    def effects(self):
        with connect() as db:
            counts = db.execute("SELECT org, n FROM counts WHERE n").fetchall()
        return [*ROWS, *(Effect(org, "count", data={"n": n}) for org, n in counts)]


def as_new(work):
    async def awaited(order: dict) -> None:
        await work(order)

    def threaded(order: dict) -> None:
        work(order)

    return awaited if asyncio.iscoroutinefunction(work) else threaded


@contextlib.contextmanager
def connect():
    with contextlib.closing(sqlite3.connect(STORE["db"])) as db, db:
        yield db


def url(order, what):
    return f"{STORE['url']}/{order['org']}/{order['key']}/{what}"


def client():
    return httpx.AsyncClient(trust_env=False, verify=False)


def violations(suite, work, rule):
    verdicts = verdicts_of(suite, Connected(work), rule)
    assert all(verdict.status != "inconclusive" for verdict in verdicts)
    assert verdicts
    return {(f.code, f.detail.partition("\n")[0]) for v in verdicts for f in v.findings if f.fails}


async def by_httpx(order):
    async with client() as http:
        await http.post(url(order, "sent"))


async def by_aiohttp(order):
    async with aiohttp.ClientSession() as http:
        await http.post(url(order, "sent"))


def by_requests(order):
    requests.post(url(order, "sent"), proxies={"http": ""})


def by_urllib(order):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url(order, "sent"), b"")


def by_sqlite(order):
    with connect() as db:
        db.execute("SELECT 1")


def by_sqlalchemy(order):
    with sqlalchemy.create_engine(f"sqlite:///{STORE['db']}").connect() as db:
        db.exec_driver_sql("SELECT 1")


def by_file(order):
    STORE["db"].with_suffix(".txt").write_text("sent")


ERRORS = {
    by_httpx: (httpx.ConnectError, httpx.ReadTimeout),
    by_aiohttp: (aiohttp.ClientOSError, aiohttp.ServerTimeoutError),
    by_requests: (requests.ConnectionError, requests.ReadTimeout),
    by_urllib: (OSError, TimeoutError),
    by_sqlite: (sqlite3.OperationalError, None),
    by_sqlalchemy: (sqlalchemy.exc.OperationalError, None),
    by_file: (OSError, None),
}


async def test_a_call_fails_with_its_librarys_own_error(tenant_harness):
    ways, errors = iter(way for way in ERRORS for _ in ERRORS[way] if _), []

    async def work(order):
        way = next(ways)
        is_async = asyncio.iscoroutinefunction(way)
        try:
            await (way(order) if is_async else asyncio.to_thread(way, order))
        except Exception as error:
            errors.append(error)

    expected = []
    async with tenant_harness(Connected(work)) as kit:
        for before, after in ERRORS.values():
            for kind, error in [("fail-call", before), ("fail-after-call", after)][
                : 1 + bool(after)
            ]:
                sent = len(ROWS)
                kit.inject(Fault(kind, "work"))
                await (await kit.start("north")).result()
                expected.append(error)
                assert len(ROWS) - sent == (error is after)

    assert [isinstance(*pair) for pair in zip(errors, expected, strict=True)] == [True] * 11, errors


async def resends_its_batch(order):
    if url(order, "") not in STORE:
        async with client() as http:
            for name in "ab":
                await http.post(url(order, name))
        STORE[url(order, "")] = True


async def sends_with_keys(order):
    async with client() as http:
        for name in "ab":
            await http.post(url(order, name), headers={"idempotency-key": url(order, name)})


async def gives_up_at_once(order):
    try:
        await sends_with_keys(order)
    except httpx.ConnectError as error:
        raise ApplicationError("the provider said no", non_retryable=True) from error


def line(kind, rest=""):
    return f"kit.inject(Fault('{kind}', 'work', tenant='north'{rest}))"


@pytest.mark.parametrize(
    ("work", "found"),
    [
        (resends_its_batch, {("recovery/doubled-effect", line("fail-after-call"))}),
        (gives_up_at_once, {("recovery/outcome-changed", line("fail-call"))}),
        (sends_with_keys, set()),
    ],
)
def test_a_failure_partway_through_a_step(work, found):
    assert violations(RecoverySuite, work, "partway") == found


def checks_then_sends(order):
    with requests.Session() as http:
        http.trust_env = False
        if http.get(url(order, "sent")).status_code == 204:
            http.post(url(order, "sent"))


async def checks_in_memory(order):
    effect = Effect(order["org"], order["key"])
    if effect not in ROWS:
        await asyncio.sleep(0)
        ROWS.append(effect)


def checks_under_a_lock(order):
    with STORE["lock"]:
        checks_then_sends(order)


async def checks_under_an_async_lock(order):
    async with STORE["async_lock"]:
        await asyncio.to_thread(checks_then_sends, order)


@pytest.mark.parametrize(
    ("work", "is_doubled"),
    [
        (checks_then_sends, True),
        (checks_in_memory, True),
        (checks_under_a_lock, False),
        (checks_under_an_async_lock, False),
    ],
)
def test_an_attempt_beside_its_retry(work, is_doubled):
    found = violations(RecoverySuite, work, "beside_its_retry")

    assert found == ({("recovery/doubled-effect", line("overlap"))} if is_doubled else set())


def counts(order, begin="SELECT 1"):
    with connect() as db:
        db.execute(begin)
        [(n,)] = db.execute("SELECT n FROM counts WHERE org = ?", [order["org"]]).fetchall()
        db.execute("UPDATE counts SET n = ? WHERE org = ?", [n + 1, order["org"]])


def counts_in_a_transaction(order):
    counts(order, "BEGIN IMMEDIATE")


@pytest.mark.parametrize(
    ("work", "codes"), [(counts, {"recovery/unexpected-effect"}), (counts_in_a_transaction, set())]
)
def test_two_cases_of_one_tenant(work, codes):
    assert {code for code, _ in violations(RecoverySuite, work, "two_cases_at_once")} == codes


def keeps_the_order(order, place=STORE):
    place["order"] = order
    with connect() as db:
        db.execute("SELECT 1")
    by_urllib(order | {"key": place["order"]["note"]})


def keeps_it_to_itself(order):
    keeps_the_order(order, {})


@pytest.mark.parametrize(("work", "leaks"), [(keeps_the_order, True), (keeps_it_to_itself, False)])
def test_a_tenants_value_on_a_shared_object(work, leaks):
    found = violations(IsolationSuite, work, "no_leak_at_once")

    assert ["Fault('interleave'" in line for _, line in found][:1] == [True] * leaks, found
