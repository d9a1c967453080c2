"""Native clients and subprocesses send where no socket's hook can see it."""

import asyncio
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import confluent_kafka
import grpc
import pycurl
import pytest

from tenantkit import Destination
from tests.observers.sender import Sender, found, run
from tests.observers.ways import leak_through, leaks, settled


class Notes(grpc.GenericRpcHandler):
    """Every kind of call is a pair of streams on the wire."""

    def __init__(self):
        self.received = []

    def service(self, details):
        def take(requests, _):
            self.received += [*requests, repr(details.invocation_metadata).encode()]
            yield b"ok"

        return grpc.stream_stream_rpc_method_handler(take)


@pytest.fixture
def notes():
    handler = Notes()
    server = grpc.server(ThreadPoolExecutor(2), [handler])
    handler.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield handler
    server.stop(0).wait()


async def written(channel, data):
    stream = channel.stream_unary("/n/n")()
    await stream.write(data)
    await stream.done_writing()
    await stream


class Passes(grpc.aio.UnaryUnaryClientInterceptor):
    async def intercept_unary_unary(self, continuation, details, request):
        return await continuation(details, request)


async def test_each_kind_of_grpc_call_on_a_channel_older_than_the_scenario(notes):
    plain = grpc.insecure_channel(f"dns:///{notes.address}")
    aio = grpc.aio.insecure_channel(notes.address, interceptors=[Passes()])
    one, many = plain.unary_unary("/n/n"), plain.stream_unary("/n/n")
    ways = {
        "call": one,
        "with_call": one.with_call,
        "future": lambda data: one.future(data).result(),
        "metadata": lambda data: one(b"", metadata=[("note", data.decode())]),
        "answers": lambda data: list(plain.unary_stream("/n/n")(data)),
        "requests": lambda data: many(iter([data])),
        "both": lambda data: list(plain.stream_stream("/n/n")(iter([data]))),
        "aio call": aio.unary_unary("/n/n"),
        "aio metadata": lambda data: aio.unary_unary("/n/n")(b"", metadata=[("n-bin", data)]),
        "aio answers": lambda data: aio.unary_stream("/n/n")(data).read(),
        "aio requests": lambda data: aio.stream_unary("/n/n")(iter([data])),
        "aio write": lambda data: written(aio, data),
    }

    async def attempt(way, note):
        notes.received.clear()
        await settled(way(note.encode()))
        return note.encode() in b"".join(notes.received)

    async with aio:
        with plain:
            kit, outcomes = await leak_through(ways, attempt)

    seen = {name: (sent, leaks(kit, calls)) for name, (sent, calls) in outcomes.items()}
    assert seen == dict.fromkeys(ways, (True, [f"tcp://{notes.address}"]))
    assert {call.destination for call in kit.trace.outside_calls} == {f"tcp://{notes.address}"}


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        (None, {("outside/not-observed", "inconclusive")}),
        ({}, set()),
        ({"region": "eu"}, {("residency/destination", "violation")}),
    ],
)
async def test_a_grpc_endpoint_has_to_be_declared(notes, declared, expected):
    destinations = [] if declared is None else [Destination(notes.address, **declared)]
    with grpc.insecure_channel(notes.address) as channel:
        adapter = Sender(lambda _: channel.unary_unary("/n/n")(b"hello"), *destinations)
        kit = await run(adapter, "isolation", "residency")

    assert found(kit.verdicts) == expected


async def test_curl_and_kafka(eu):
    producer = confluent_kafka.Producer({"test.mock.num.brokers": 1})  # On loopback.
    handle = pycurl.Curl()
    handle.setopt(pycurl.URL, f"{eu.url}/notes")

    def post(note):
        handle.setopt(pycurl.POSTFIELDS, note)
        return handle.perform_rs() == "ok" and eu.bodies == [note.encode()]

    def produce(note):
        producer.produce("notes", value=note)
        return producer.flush(60) == 0

    kit, outcomes = await leak_through({"curl": post, "kafka": produce}, lambda way, n: way(n))

    assert {name: (sent, leaks(kit, calls)) for name, (sent, calls) in outcomes.items()} == {
        "curl": (True, [eu.url.replace("http", "tcp")]),
        "kafka": (True, ["kafka://notes"]),
    }


async def piped(note):
    process = await asyncio.create_subprocess_exec("cat", stdin=-1, stdout=-1)
    return (await process.communicate(note.encode()))[0]


def written_to(note):
    with subprocess.Popen(["cat"], stdin=-1, stdout=-1, text=True) as process:
        print(note, file=process.stdin)
        return process.communicate()[0].encode()


async def test_what_a_subprocess_is_given_is_searched():
    output = subprocess.check_output
    ways = {
        "argument": lambda note: output(["echo", note]),
        "shell": lambda note: output(f"echo {note}", shell=True),
        "environment": lambda note: output(["env"], env=os.environ | {"NOTE": note}),
        "input": lambda note: output(["cat"], input=note.encode()),
        "long input": lambda note: output(["cat"], input=note.rjust(4104).encode(), timeout=60),
        "pipe": written_to,
        "asyncio": piped,
        "system": lambda note: os.system(f"test {note}") or note.encode(),
    }

    async def attempt(way, note):
        return note.encode() in await settled(way(note))

    kit, outcomes = await leak_through(ways, attempt)

    seen = {name: (sent, bool(leaks(kit, calls))) for name, (sent, calls) in outcomes.items()}
    assert seen == dict.fromkeys(ways, (True, True))


async def test_a_subprocess_is_named_and_accuses_nobody():
    kit = await run(Sender(lambda order: subprocess.run(["true", order["note"]])), "isolation")

    assert found(kit.verdicts) == set()
    assert f"seen and not read: file://{shutil.which('true')}" in kit.verdicts[0].notes
