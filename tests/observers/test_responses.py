"""Every way to read a response is searched, and a stream stays a stream."""

import asyncio
import gzip
import json
import socket
import urllib.request
from contextlib import closing

import aiohttp
import httpx
import requests
import responses

from tests.observers.sender import Sender, run
from tests.observers.test_ways_http import TRUSTING, using
from tests.observers.ways import leak_through, settled


async def drained(chunks):
    return [chunk async for chunk in chunks]


def with_httpx(client, read):
    def way(url, _):
        return using(client(verify=TRUSTING), lambda c: using(c.stream("POST", url), read))

    return way


def with_aiohttp(read):
    return lambda url, _: using(aiohttp.request("POST", url), read)


def with_urllib(read):
    return lambda url, _: using(urllib.request.urlopen(url), read)


def mocked_requests(url, body):
    with responses.RequestsMock() as mock:
        mock.get(url, body=body)
        requests.get(url)


def mocked_httpx(url, body):
    httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, content=body))).get(
        url
    )


WAYS = {
    "requests": lambda url, _: requests.get(url),
    "requests, streamed": lambda url, _: list(requests.get(url, stream=True).iter_content(3)),
    "requests, refused": lambda url, _: requests.get(f"{url}/denied"),
    "urllib": with_urllib(lambda answer: answer.read()),
    "urllib, lines": with_urllib(list),
    "urllib, readinto": with_urllib(lambda answer: answer.readinto(bytearray(999))),
    "httpx": lambda url, _: httpx.get(url, verify=TRUSTING),
    "httpx, raw": with_httpx(httpx.Client, lambda answer: list(answer.iter_raw())),
    "httpx, async": with_httpx(httpx.AsyncClient, lambda answer: drained(answer.aiter_lines())),
    "aiohttp": with_aiohttp(lambda answer: answer.read()),
    "aiohttp, streamed": with_aiohttp(lambda answer: drained(answer.content.iter_chunked(3))),
    "responses": mocked_requests,
    "a mock transport": mocked_httpx,
}


async def test_each_way_is_searched(eu):
    async def attempt(way, note):
        eu.answer = json.dumps({"hits": [note, {"org": "south"}]}).encode()
        await settled(way(eu.url, eu.answer))

    _, outcomes = await leak_through(WAYS, attempt)

    assert {
        name: (error, [item.owner for call in calls for item in call.read])
        for name, (error, calls) in outcomes.items()
    } == {name: (None, ["north", "south"]) for name in WAYS}


async def test_a_chunk_reaches_its_caller_before_the_next_is_sent():
    def chunk(data):
        return b"%x\r\n%s\r\n" % (len(data), data)

    def fetch(url):
        with requests.get(url, stream=True) as answer:
            yield from answer.raw.read_chunked()

    async def send(order):
        body, loop = gzip.compress(order["note"].encode() * 3), asyncio.get_running_loop()
        chunks = fetch(f"http://127.0.0.1:{server.getsockname()[1]}")
        first = asyncio.create_task(asyncio.to_thread(next, chunks))
        with closing((await loop.sock_accept(server))[0]) as peer:
            await loop.sock_recv(peer, 9999)
            peer.send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(body[:15]))
            assert await first == body[:15]
            peer.send(chunk(body[15:]) + chunk(b""))
            assert await asyncio.to_thread(list, chunks) == [body[15:]]

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        kit = await run(Sender(send), tenants=["north"])

    assert [i.canaries for call in kit.trace.outside_calls for i in call.read] == [("north",)]
