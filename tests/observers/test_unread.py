"""What cannot be read is listed with its destination, and nothing else is."""

import asyncio
import mmap
import os
import socket
import sqlite3
import ssl
import tempfile
from contextlib import closing

import aiohttp
import httpx
import psycopg
import pytest
import requests
from aiohttp import test_utils, web

from tenantkit import Destination
from tenantkit.runtime.observers.outside import calls, libraries, sqlite
from tenantkit.runtime.state.outgoing import Outgoing
from tests.observers.sender import Sender, found, run
from tests.observers.ways import leak_through, leaks, settled

UNREAD = {("outside/not-observed", "inconclusive")}
TRUSTING = ssl._create_unverified_context()


def unread(kit):
    return [(c.tenant, c.destination) for c in kit.trace.outside_calls if not c.is_read]


class Sink(asyncio.Protocol):
    def __init__(self, received):
        self.received = received

    def data_received(self, data, address=None):
        self.received.put_nowait(data)

    datagram_received = data_received


@pytest.fixture
async def sink():
    """Starts a server that only listens, and gives a queue of what it receives."""
    received, servers = asyncio.Queue(), []

    async def start(create, *args, **options):
        made = await create(lambda: Sink(received), *args, **options)
        servers.append(made[0] if isinstance(made, tuple) else made)
        return servers[-1]

    yield start, received
    for server in servers:
        server.close()


def through_a_file(own, data):
    with own.makefile("wb") as file:
        file.write(data)


def from_a_file(own, data):
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        own.sendfile(file)


SOCKET = {
    "send": lambda own, data: own.send(data),
    "sendall": lambda own, data: own.sendall(memoryview(data)),
    "makefile": through_a_file,
    "sendfile": from_a_file,
}
PLAIN_SOCKET = {
    "sendmsg": lambda own, data: own.sendmsg(iter([data])),
    "os.write": lambda own, data: os.write(own.fileno(), data),
}
STREAM = {
    "write": lambda writer, data: writer.write(data),
    "writelines": lambda writer, data: writer.writelines(iter([data])),
}


@pytest.mark.parametrize("kind", ["tcp", "tls", "unix", "udp"])
async def test_a_connection_that_is_older_than_the_scenario(kind, sink, tls, tmp_path_factory):
    (start, received), loop = sink, asyncio.get_running_loop()
    if kind == "unix":
        address = str(tmp_path_factory.mktemp("s") / "s")
        await start(loop.create_unix_server, address)
        own, url = socket.socket(socket.AF_UNIX), f"unix://{address}"
        own.connect(address)
        _, writer = await asyncio.open_unix_connection(address)
        ways, streams = SOCKET | PLAIN_SOCKET, STREAM
    elif kind == "udp":
        server = await start(loop.create_datagram_endpoint, ("127.0.0.1", 0))
        address = server.get_extra_info("sockname")
        own, url = socket.socket(type=socket.SOCK_DGRAM), f"udp://127.0.0.1:{address[1]}"
        writer, _ = await loop.create_datagram_endpoint(asyncio.Protocol, remote_addr=address)
        ways = {"sendto": lambda own, data: own.sendto(data, address)}
        streams = {"sendto": lambda transport, data: transport.sendto(data)}
    else:
        server = await start(loop.create_server, "127.0.0.1", 0, ssl=tls if kind == "tls" else None)
        address = server.sockets[0].getsockname()
        own, url = socket.create_connection(address), f"tcp://127.0.0.1:{address[1]}"
        own = await asyncio.to_thread(TRUSTING.wrap_socket, own) if kind == "tls" else own
        _, writer = await asyncio.open_connection(*address, ssl=TRUSTING if kind == "tls" else None)
        ways, streams = SOCKET | ({} if kind == "tls" else PLAIN_SOCKET), STREAM
    table = {name: (way, own) for name, way in ways.items()}
    table |= {f"asyncio {name}": (way, writer) for name, way in streams.items()}

    async def attempt(way, note):
        way[0](way[1], note.encode())
        return await received.get() == note.encode()

    with closing(own), closing(writer):
        kit, outcomes = await leak_through(table, attempt)

    for name, (arrived, seen) in outcomes.items():
        connections = [call for call in seen if call.kind == "connection"]
        assert (name, arrived, leaks(kit, connections)) == (name, True, [url])
        assert [call.is_read for call in connections] == [False]


async def test_a_client_made_in_world_is_inconclusive_until_it_is_declared(sink):
    server = await sink[0](asyncio.get_running_loop().create_server, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]

    class Cached(Sender):
        def world(self, folder):
            super().world(folder)
            with socket.create_connection(("localhost", port)) as Cached.client:
                yield

    def send(order):
        Cached.client.sendall(b"PING")

    kit = await run(Cached(send), "isolation")
    assert unread(kit) == [(name, f"tcp://localhost:{port}") for name in ("north", "south")]
    assert found(kit.verdicts) == UNREAD
    for host in ("localhost", "127.0.0.1"):
        kit = await run(Cached(send, Destination(f"{host}:{port}")), "isolation")
        assert found(kit.verdicts) == set()


async def test_a_websocket_is_unread_after_its_handshake():
    async def echo(request):
        await (answer := web.WebSocketResponse()).prepare(request)
        await answer.send_str(await answer.receive_str())
        return answer

    async def send(order):
        async with aiohttp.ClientSession() as session, session.ws_connect(url) as channel:
            await channel.send_str("hello")
            assert await channel.receive_str() == "hello"

    async with test_utils.RawTestServer(echo, host="127.0.0.1") as server:
        url, port = server.make_url("/"), server.port
        kit = await run(Sender(send), "isolation", tenants=["north"])

    assert unread(kit) == [("north", f"tcp://127.0.0.1:{port}")]


async def test_what_a_body_sends_as_it_is_made_is_no_part_of_the_request(eu, us):
    def body():
        own.sendall(b"GET")
        yield b"a"

    with socket.create_connection(("127.0.0.1", us.server_port)) as own:
        kit = await run(Sender(lambda _: httpx.post(eu.url, content=body())), tenants=["north"])

    assert unread(kit) == [("north", f"tcp://127.0.0.1:{us.server_port}")]


async def test_a_file_that_is_mapped_into_memory(tmp_path):
    def send(order):
        with (tmp_path / "a").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            memory[:1] = b"b"
        with (tmp_path / "b").open("rb") as file:
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ).close()

    for name in "ab":
        (tmp_path / name).write_text("a")
    kit = await run(Sender(send), "isolation")

    assert {url for _, url in unread(kit)} == {(tmp_path / "a").as_uri()}
    assert found(kit.verdicts) == UNREAD


async def test_noise_is_not_listed():
    async def send(order):
        await asyncio.get_running_loop().getaddrinfo("localhost", port)
        await asyncio.to_thread(socket.getaddrinfo, "localhost", port)
        one, other = socket.socketpair()
        with one, other:
            one.send(b"wake up")
        with pytest.raises(requests.ConnectionError):
            requests.get(f"https://127.0.0.1:{port}")
        with pytest.raises(httpx.ConnectError):
            httpx.get(f"http://localhost:{port}", verify=TRUSTING)
        with pytest.raises(aiohttp.ClientConnectorError):
            await aiohttp.request("GET", f"http://127.0.0.1:{port}").__aenter__()
        with pytest.raises(psycopg.OperationalError):
            psycopg.connect(host="127.0.0.1", port=port)

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        kit = await run(Sender(send), "isolation", tenants=["north"])

    assert [(call.kind, bool(call.error), call.is_read) for call in kit.trace.outside_calls] == [
        *[("http", True, True)] * 3,
        ("sql", True, True),
    ]


def on_postgres(port):
    with psycopg.connect(host="127.0.0.1", port=port, user="shop", dbname="postgres") as db:
        db.execute("SELECT 1")


async def on_aiohttp(port):
    async with aiohttp.request("POST", f"http://127.0.0.1:{port}", data="a") as answer:
        await answer.read()


@pytest.mark.parametrize("moved", ["one hook", "every hook"])
@pytest.mark.parametrize(
    ("library", "send"),
    [
        ("httpx", lambda port: httpx.post(f"http://127.0.0.1:{port}", verify=TRUSTING)),
        ("http.client", lambda port: requests.post(f"http://127.0.0.1:{port}", "a")),
        ("aiohttp", on_aiohttp),
        ("psycopg", on_postgres),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
async def test_a_hook_whose_target_has_moved(library, send, moved, eu, request, monkeypatch):
    port = request.getfixturevalue("postgres") if library == "psycopg" else eu.server_port
    hooks = calls.HOOKS[library]
    # A connection's `cursor` is public, and stands for libpq's socket.
    gone = [*hooks][:1] if moved == "one hook" else [n for n in hooks if not n.endswith(".cursor")]
    renamed = {name + "_v2" * (name in gone): hook for name, hook in hooks.items()}
    monkeypatch.setitem(calls.HOOKS, library, renamed)

    kit = await run(Sender(lambda _: settled(send(port))), "isolation")

    unseen = [call for call in kit.trace.outside_calls if not call.is_read]
    assert {call.tenant for call in unseen} == {"north", "south"}
    assert all(f"127.0.0.1:{port}" in call.destination for call in unseen)
    assert all(f"{library}.{gone[0]}_v2" in call.unread_because for call in unseen)
    assert found(kit.verdicts) == UNREAD


async def test_every_hook_finds_its_target_in_the_installed_versions():
    for name in calls.HOOKS.keys() - {"uvloop", "MySQLdb.connections"}:  # Not installed here.
        __import__(name)

    with libraries._hooked():
        assert calls.patches.moved == {}


def broken(*_, **__):
    raise ZeroDivisionError


async def test_an_error_in_recording_leaves_the_call_unread_and_unharmed(eu, tmp_path, monkeypatch):
    def send(order):
        requests.post(eu.url, "one")
        httpx.post(eu.url, content=iter([b"two"]), verify=TRUSTING)
        (tmp_path / "file").write_text("three")
        with closing(sqlite3.connect(":memory:")) as db:
            assert db.execute("SELECT ?", [4]).fetchone() == (4,)

    monkeypatch.setattr(Outgoing, "add", broken)
    monkeypatch.setattr(sqlite, "_url", broken)
    kit = await run(Sender(send), tenants=["north"])

    assert (eu.bodies, (tmp_path / "file").read_text()) == ([b"one", b"two"], "three")
    reasons = [call.unread_because for call in kit.trace.outside_calls if not call.is_read]
    assert reasons == ["recording it failed with ZeroDivisionError"] * 4
