"""A credential that is one tenant's, and is used for another."""

import asyncio
import functools
import itertools
import os
import secrets
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pytest
import redis
import requests
from temporalio import activity
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tenantkit import IsolationSuite, Policy, Tenant
from tenantkit.checks.isolation.logins import check_logins
from tenantkit.model.outside import OutsideCall
from tenantkit.model.trace import Trace
from tenantkit.model.withholding import digest_of
from tenantkit.runtime.observers.outside.credentials import credential_digests
from tenantkit.runtime.state import modules
from tenantkit.runtime.state.outgoing import Outgoing
from tests.observers.sender import Sender, Sends, found, run
from tests.stores import PASSWORD
from tests.suites.shop import verdicts_of

FOREIGN = ("isolation/foreign-credential", "violation")
SIGNED = "AWS4-HMAC-SHA256 Credential=AKIA1/20300101/eu/s3/aws4_request, Signature=f00d"


@pytest.mark.parametrize(
    ("query", "headers", "credential"),
    [
        ("", {"X-Api-Key": "k1"}, "k1"),
        ("", {"Authorization": "Basic dXNlcjprMQ=="}, "k1"),
        ("", {"X-Auth": "k1"}, "k1"),
        ("", {"Stripe-Account": "k1"}, "k1"),
        ("access_token=k1", {}, "k1"),
        (f"key={'aB' * 16}", {}, "aB" * 16),
        ("", {"Authorization": SIGNED}, "AKIA1"),
        ("X-Amz-Credential=AKIA1%2F20300101%2Feu", {}, "AKIA1"),
        ("", {"Authorization": 'OAuth oauth_consumer_key="k1", oauth_nonce="n"'}, "k1"),
        ("", {"Signature": 'keyId="k1",signature="f00d"'}, "k1"),
    ],
)
def test_what_says_who_is_calling(query, headers, credential):
    request = Outgoing("http", f"http://shop/?{query}", "GET", None, headers=[*headers.items()])

    assert digest_of(credential) in {digest for _, digest in credential_digests(request)}


async def test_a_redis_command_has_its_connections_login(redis_url):
    with redis.from_url(redis_url) as client:
        kit = await run(Sender(lambda order: client.get("k")), tenants=["north"])

    assert kit.trace.outside_calls[0].credentials == (("password", digest_of(PASSWORD)),)


def using(*uses, step="send"):
    """A trace in which each `tenant:credential` is one call."""
    call = functools.partial(OutsideCall, kind="http", destination="http://shop:80/", step=step)
    calls = (
        call(tenant=tenant, credentials=(("password", digest),), time=datetime.now(UTC))
        for tenant, _, digest in (use.partition(":") for use in uses)
    )
    return Trace(outside_calls=tuple(calls))


GROUP = Tenant("group")
POLICY = Policy(tenants=[Tenant("a", parent=GROUP), Tenant("b", parent=GROUP), Tenant("c")])
OWNERS = {
    "its own": ({"a": "11", "c": "22"}, using("c:2"), False),
    "another's": ({"a": "11", "c": "22"}, using("c:1"), True),
    "the platform's": ({"a": "11", "c": "11"}, using("c:1"), False),
    "new in each run": ({"a": "12", "c": "34"}, using("a:5", "c:5"), False),
    "rotated meanwhile": ({"a": "12", "c": "22"}, using("c:1"), False),
    "an organisation's": ({"a": "11", "b": "11", "c": "22"}, using("c:1"), True),
    "a default for those with none": ({"a": "11", "b": "22", "c": "11"}, using("b:1"), False),
    "at a step that it never takes alone": ({"a": "11", "c": "22"}, using("c:1", step="x"), False),
}


@pytest.mark.parametrize(("alone", "trace", "is_foreign"), OWNERS.values(), ids=OWNERS)
def test_whose_a_credential_is(alone, trace, is_foreign):
    runs = {name: [using(f"{name}:{digest}") for digest in own] for name, own in alone.items()}

    assert found([check_logins(runs, trace, POLICY)]) == ({FOREIGN} if is_foreign else set())


def test_a_cached_connection_to_another_tenants_database():
    def send(order):
        path = paths.setdefault(order["folder"], order["folder"] / f"{order['org']}.db")
        with closing(sqlite3.connect(path)) as db:
            db.execute("SELECT 1")

    paths = {}

    assert found(verdicts_of(IsolationSuite, Sender(send), "one_after_another")) == {FOREIGN}


session = None
sessions = {}
turns = itertools.cycle(["first-platform-key", "second-platform-key"])


def signed_in(token):
    new = requests.Session()
    new.headers["Authorization"] = f"Bearer {token}"
    return new


def token_of(org):
    return f"made-up-{org[::-1]}"


async def in_a_global(org):
    global session
    session = session or signed_in(token_of(org))
    return session


@functools.cache
def cached_session():
    return signed_in(token_of(activity.info().workflow_id.partition("/")[0]))


async def in_a_cached_function(org):
    return cached_session()


async def in_the_environment(org):
    return signed_in(os.environ.setdefault("MADE_UP_TOKEN", token_of(org)))


async def for_each_tenant(org):
    return sessions.setdefault(org, signed_in(token_of(org)))


async def for_the_platform(org):
    return sessions.setdefault("all", signed_in("the-platforms-key"))


async def fetched_once(org):
    return sessions.setdefault("all", signed_in(secrets.token_hex()))


async def in_turn(org):
    return signed_in(next(turns))


class Caller(Sender):
    def workers(self, client):
        @activity.defn
        async def send(order: dict) -> None:
            if client := await self.send(order["org"]):
                await asyncio.to_thread(client.post, self.url)

        options = {"workflows": [Sends], "activities": [send]}
        options["workflow_runner"] = UnsandboxedWorkflowRunner()
        return [Worker(client, task_queue=f"q-{region}", **options) for region in self.regions]


@pytest.fixture(autouse=True)
def _new_process(monkeypatch):
    monkeypatch.setattr(modules, "_originals", {})
    monkeypatch.setitem(globals(), "session", None)
    monkeypatch.setitem(globals(), "sessions", {})
    yield
    os.environ.pop("MADE_UP_TOKEN", None)
    cached_session.cache_clear()


def test_a_client_that_outlasts_the_scenarios(eu):
    verdicts = verdicts_of(IsolationSuite, Caller(in_a_global, url=eu.url), "one_after_another")

    assert found(verdicts) == {FOREIGN}
    assert "made-up" not in repr(verdicts)
    assert session.headers["Authorization"] == f"Bearer {token_of('north')}"


def test_a_cached_function_is_emptied_of_each_tenants_client(eu):
    adapter = Caller(in_a_cached_function, url=eu.url)

    assert found(verdicts_of(IsolationSuite, adapter, "one_after_another")) == {FOREIGN}


def test_a_connection_that_is_logged_in_as_the_first_tenant(postgres):
    address = f"host=127.0.0.1 port={postgres} dbname=postgres"
    with psycopg.connect(address, user="shop") as db:
        db.execute("CREATE ROLE login_north LOGIN; CREATE ROLE login_south LOGIN")

    async def send(org):
        if "db" not in sessions:
            opened.append(psycopg.connect(address, user=f"login_{org}", autocommit=True))
            sessions["db"] = opened[-1]
        sessions["db"].execute("SELECT 1")

    opened = []
    verdicts = verdicts_of(IsolationSuite, Caller(send), "one_after_another")
    for connection in opened:
        connection.close()

    assert found(verdicts) == {FOREIGN}


@pytest.mark.parametrize("client", [for_each_tenant, for_the_platform, fetched_once, in_turn])
def test_credentials_that_accuse_nobody(client, eu):
    verdicts = verdicts_of(IsolationSuite, Caller(client, url=eu.url), "one_after_another")

    assert found(verdicts) == set()


class Clients:
    current = None


async def in_a_class(org):
    Clients.current = Clients.current or signed_in(token_of(org))
    return Clients.current


async def in_a_dict(org):
    return sessions.setdefault("all", signed_in(token_of(org)))


@pytest.mark.parametrize(
    "client", [in_a_dict, in_a_class, in_a_cached_function, in_the_environment]
)
async def test_a_cache_is_emptied_for_a_while(client, monkeypatch):
    async def token(org):
        monkeypatch.setattr(activity, "info", lambda: type("Info", (), {"workflow_id": org}))
        return (await client(org)).headers["Authorization"].split()[1]

    def is_norths(text):
        return token_of("north") in text

    with modules.noting_changes([client]):
        await token("north")

    assert modules.is_left_behind(is_norths)
    assert not modules.is_left_behind(lambda text: token_of("south") in text)
    with modules.as_before_any_case(is_norths):
        assert await token("south") == token_of("south")
    if client is not in_a_cached_function:
        assert await token("south") == token_of("north")
