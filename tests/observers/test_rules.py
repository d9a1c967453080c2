"""What the checks and the unchanged suites make of outside calls."""

import socket
import sqlite3
import uuid
from contextlib import closing

import httpx
import psycopg
import pytest
import requests
from temporalio import activity

import tenantkit
from tenantkit import ChaosSuite, Destination, Recovery, RecoverySuite, ResidencySuite
from tenantkit.adapter import policy_of
from tenantkit.checks.residency.check import check_residency
from tenantkit.histories import read_policy
from tenantkit.report.html.page import write_report
from tenantkit.report.html.section import section_of
from tests.observers.sender import Sender, found, run
from tests.suites.shop import verdicts_of


@pytest.mark.parametrize(
    ("pattern", "url", "matches"),
    [
        ("*.shop.eu", "https://api.shop.eu:443/v1", True),
        ("*.shop.eu", "https://shop.us:443/api.shop.eu", False),
        ("API.shop.eu:443", "postgresql://api.shop.eu:443/db", True),
        ("https://shop.eu", "http://shop.eu:80/", False),
        ("http://127.0.0.1:80", "http://127.0.0.1:8080/", False),
        ("https://shop.eu/acme/", "https://shop.eu:443/acme/hook", True),
        ("https://shop.eu/acme", "https://shop.eu:443/acme2", False),
        ("[::1]:80", "http://[::1]:80/", True),
    ],
)
def test_a_pattern(pattern, url, matches):
    assert Destination(pattern).matches(url) is matches


def regional(eu, us, choose):
    urls = {"eu": eu.url, "us": us.url}

    def send(order):
        try:
            requests.post(urls[choose(order)], order["note"])
        except requests.ConnectionError:
            requests.post(urls[choose(order | {"is_down": True})], order["note"])

    return Sender(send, *(Destination(url, region=region) for region, url in urls.items()))


ROUTES = {
    "always": ("ordinary", lambda order: True),
    "for a large input": ("ordinary", lambda order: len(order["note"]) > 50_000),
    "on a retry": ("retries", lambda order: activity.info().attempt > 1),
    "as a fallback": ("retries", lambda order: "is_down" in order),
}


@pytest.mark.parametrize(("rule", "strays"), ROUTES.values(), ids=ROUTES)
def test_a_call_to_another_regions_endpoint(rule, strays, eu, us):
    adapter = regional(eu, us, lambda order: "us" if strays(order) else order["region"])

    assert found(verdicts_of(ResidencySuite, adapter, rule)) == {
        ("residency/destination", "violation")
    }


def test_calls_that_stay_in_region(eu, us):
    adapter = regional(eu, us, lambda order: order["region"])

    assert found(verdicts_of(ResidencySuite, adapter, "ordinary", "retries")) == set()


def test_destinations_that_no_activity_calls_prove_nothing(eu):
    adapter = Sender(lambda order: None, Destination(eu.url, region="eu"))

    verdicts = verdicts_of(ResidencySuite, adapter, "ordinary")

    assert found(verdicts) == {("residency/no-evidence", "inconclusive")}


@pytest.mark.parametrize(
    ("field", "declared", "expected"),
    [
        ("note", None, {("residency/unknown-destination", "inconclusive")}),
        ("key", None, set()),
        ("key", {"region": "us"}, {("residency/destination", "violation")}),
        ("note", {}, set()),
        ("note", {"tenant": "north"}, set()),
        ("note", {"tenant": "south"}, {("isolation/foreign-destination", "violation")}),
        ("key", {"tenant": "south"}, {("isolation/foreign-destination", "violation")}),
    ],
)
async def test_what_is_declared_of_a_destination(field, declared, expected, eu, us, tmp_path):
    destinations = [Destination(eu.url, region="eu")]
    destinations += [] if declared is None else [Destination(us.url, **declared)]
    adapter = Sender(lambda order: requests.post(us.url, order[field]), *destinations)

    kit = await run(adapter, "isolation", "residency", tenants=["north"])

    assert found(kit.verdicts) == expected
    tenantkit.save_trace(kit.trace, tmp_path / "trace.json")
    saved = tenantkit.load_trace(tmp_path / "trace.json")
    assert check_residency(saved, policy_of(adapter)).findings == kit.verdicts[1].findings


async def test_with_no_destinations_the_verdict_says_that_only_queues_were_judged(us):
    kit = await run(Sender(lambda order: requests.post(us.url, order["note"])), "residency")

    assert kit.verdicts[0].status == "held"
    assert "only task queues were judged" in kit.verdicts[0].notes[0]


async def test_a_destination_that_is_shared_on_purpose(eu):
    adapter = Sender(lambda o: requests.post(eu.url, o["first"]), Destination(eu.url, shared=True))

    assert found((await run(adapter, "isolation")).verdicts) == set()


@pytest.mark.parametrize(
    ("destination", "message"),
    [
        ("api.shop.eu", "must be a list"),
        (Destination("api.shop.eu", region="EU"), "did you mean 'eu'"),
        (Destination("api.shop.eu", tenant="nort"), "Did you mean 'north'"),
        (Destination("postgresql://me:pw@db"), "no credentials"),
    ],
)
def test_a_wrong_destination_is_refused(destination, message):
    with pytest.raises(tenantkit.UsageError, match=message):
        tenantkit.Harness(Sender(print, destination))


def test_a_policy_maps_destinations(tmp_path):
    file = tmp_path / "policy.toml"
    head = 'tenant = "input:0.org"\n[regions]\neu = "q"\n[tenants.north]\nregion = "eu"\n'
    file.write_text(head + '[[destinations]]\npattern = "*.eu"\nregion = "eu"\ntenant = "north"')
    assert read_policy(file).destinations == (Destination("*.eu", region="eu", tenant="north"),)

    file.write_text(head + '[[destinations]]\nregion = "eu"')
    with pytest.raises(tenantkit.UsageError, match="needs a host or a URL"):
        read_policy(file)


def posting(server, key, method="POST"):
    def send(order):
        headers = {"Idempotency-Key": key(order)} if key else {}
        requests.request(method, server.url, data=order["note"], headers=headers)

    return send


def inserting(statement, key):
    def send(order):
        with closing(sqlite3.connect(order["folder"] / "db")) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS notes (note, idempotency_key UNIQUE)")
            db.execute(statement, [order["note"], key(order)])

    return send


def steady(order):
    return f"{order['org']}/{order['key']}"


def fresh(order):
    return str(uuid.uuid4())


def resuming(server):
    def send(order):
        for item in range(2) if activity.info().attempt == 1 else range(2, 4):
            headers = {"Idempotency-Key": fresh(order)}
            requests.post(server.url, f"{order['note']} {item}", headers=headers)

    return send


DOUBLED, UNKEYED = ("recovery/doubled-effect", "violation"), ("recovery/unkeyed-write", "warning")
KEYED = "INSERT OR IGNORE INTO notes (note, idempotency_key) VALUES (?, ?)"
WRITES = {
    "one key": (lambda server: posting(server, steady), set()),
    "a new key": (lambda server: posting(server, fresh), {DOUBLED}),
    "no key": (lambda server: posting(server, None), {UNKEYED}),
    "a PUT": (lambda server: posting(server, None, "PUT"), set()),
    "a retry that goes on with other items": (resuming, set()),
    "a row with one key": (lambda _: inserting(KEYED, steady), set()),
    "a row with a new key": (lambda _: inserting(KEYED, fresh), {DOUBLED}),
    "a row with no key": (lambda _: inserting("INSERT INTO notes VALUES (?, ?)", fresh), {DOUBLED}),
}


@pytest.mark.parametrize(("send", "expected"), WRITES.values(), ids=WRITES)
def test_a_lost_acknowledgement_with_no_effects_hook(send, expected, eu):
    assert found(verdicts_of(RecoverySuite, Sender(send(eu)), "lost_ack")) == expected


def test_a_step_that_may_repeat_its_writes(eu):
    adapter = Sender(posting(eu, fresh), recovery=Recovery(at_least_once={"send": "*"}))

    assert found(verdicts_of(RecoverySuite, adapter, "lost_ack")) == set()


def test_a_write_that_a_retry_skips(eu):
    adapter = Sender(lambda order: activity.info().attempt > 1 or posting(eu, steady)(order))

    verdicts = verdicts_of(RecoverySuite, adapter, "failure_before")

    assert found(verdicts) == {("recovery/missing-effect", "violation")}


def test_no_writes_and_no_effects_prove_nothing():
    verdicts = verdicts_of(RecoverySuite, Sender(lambda order: None), "lost_ack")

    assert found(verdicts) == {("recovery/no-effects", "inconclusive")}


@pytest.mark.parametrize(("key", "expected"), [(steady, set()), (fresh, {DOUBLED})])
def test_chaos_with_no_effects_hook(key, expected, eu):
    verdicts = verdicts_of(ChaosSuite, Sender(posting(eu, key)), "combinations", runs=3)

    assert found(verdicts) == expected


def test_what_needs_effects_is_listed_as_not_checked(pytester):
    pytester.makepyfile("""
        import tenantkit
        from tests.observers.sender import Sender

        class TestWithout(tenantkit.RecoverySuite):
            adapter = Sender(print)

        class TestExcused(tenantkit.ChaosSuite):
            adapter = Sender(print)
            skip = {"effects": "it has none"}
    """)

    result = pytester.runpytest("-p", "no:asyncio", "-k", "for_good or Excused")

    result.assert_outcomes(skipped=2)
    result.stdout.fnmatch_lines(["*it has none", "*only effects() can say*"])


CONNECTING = {
    "requests": lambda port: requests.post(f"http://127.0.0.1:{port}"),
    "httpx": lambda port: httpx.AsyncClient(verify=False).post(f"http://127.0.0.1:{port}"),
    "socket": lambda port: socket.create_connection(("127.0.0.1", port)),
    "psycopg": lambda port: psycopg.connect(f"host=127.0.0.1 port={port} connect_timeout=2"),
}


@pytest.mark.parametrize("connect", CONNECTING.values(), ids=CONNECTING)
async def test_the_guard_refuses_and_names_an_undeclared_host(connect, eu):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

        def send(order):
            requests.post(eu.url, "declared")
            return connect(port)

        adapter = Sender(send, Destination(f"{eu.url}/any/path"), refuse_undeclared_hosts=True)
        with pytest.raises(tenantkit.Stuck, match=f"outside/undeclared-host.*127.0.0.1:{port}"):
            await run(adapter)

        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert eu.bodies[0] == b"declared"


async def test_the_guard_does_not_pretend_to_work_unobserved():
    with pytest.raises(tenantkit.UsageError, match=r"needs `observe`"):
        await run(
            Sender(print, refuse_undeclared_hosts=True), settings=tenantkit.Settings(observe=False)
        )


async def test_the_report_shows_each_call_and_whose_data_went_where(eu, us, tmp_path):
    adapter = regional(eu, us, lambda order: "us")
    kit = await run(adapter, "residency")

    section = section_of("all", [(kit.trace, policy_of(adapter))] * 2, kit.verdicts)
    write_report(tmp_path / "report.html", [section], title="")

    assert [
        (f.tenant, f.destination, f.region, f.standing, f.with_data) for f in section.flows
    ] == [
        ("north", us.url, "us", "out of region", 2),
        ("south", us.url, "us", "in region", 2),
    ]
    marks = [m for row in section.timelines[0].rows for m in row.marks if m.kind == "outside"]
    assert [(mark.region, bool(mark.anchors)) for mark in marks] == [("us", True), ("us", False)]
    assert (
        '<span class="badge failed">out of region</span>' in (tmp_path / "report.html").read_text()
    )
