"""Every public way to send a request is read, as checked against what a server received."""

import array
import asyncio
import http.client
import io
import platform
import ssl
import urllib.request
from contextlib import closing

import aiohttp
import httpx
import httpx2
import pytest
import requests
import urllib3

from tests.observers.test_observers import async_halves, halves
from tests.observers.ways import assert_each_is_read, settled

pytestmark = pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
TRUSTING = ssl._create_unverified_context()
METHODS = ("get", "options", "head", "post", "put", "patch", "delete")


def file_of(note):
    return io.BytesIO(note.encode())


async def using(manager, work):
    if hasattr(manager, "__aenter__"):
        async with manager as entered:
            return await settled(work(entered))
    with manager as entered:
        return await settled(work(entered))


def httpx_ways(lib):
    patient = {"verify": TRUSTING, "timeout": 120}  # A busy machine can take over the usual five.

    def on(client, work):
        options = patient if client in (lib.Client, lib.AsyncClient) else {"verify": TRUSTING}
        return lambda u, n: using(client(**options), lambda c: work(c, u, n))

    def top(name):
        return lambda u, n: getattr(lib, name)(u, params={"n": n}, **patient)

    def method(name):
        return lambda c, u, n: getattr(c, name)(u, params={"n": n})

    on_either = {
        **{name: method(name) for name in METHODS},
        "request": lambda c, u, n: c.request("POST", u, content=n),
        "json": lambda c, u, n: c.post(u, json=[n]),
        "form": lambda c, u, n: c.post(u, data={"n": n}),
        "upload": lambda c, u, n: c.post(u, files={"f": file_of(n)}),
        "header": lambda c, u, n: c.get(u, headers={"x-note": n}),
        "send": lambda c, u, n: c.send(c.build_request("PUT", u, content=n)),
        "stream": lambda c, u, n: using(c.stream("POST", u, content=n), id),
    }
    return {
        **{name: top(name) for name in METHODS},
        "request": lambda u, n: lib.request("POST", u, content=n, **patient),
        "stream": lambda u, n: using(lib.stream("POST", u, content=n, **patient), id),
        **{f"Client {name}": on(lib.Client, way) for name, way in on_either.items()},
        **{f"AsyncClient {name}": on(lib.AsyncClient, way) for name, way in on_either.items()},
        "generator": on(lib.Client, lambda c, u, n: c.post(u, content=halves(n))),
        "file": on(lib.Client, lambda c, u, n: c.post(u, content=file_of(n))),
        "async generator": on(lib.AsyncClient, lambda c, u, n: c.post(u, content=async_halves(n))),
        "transport": on(
            lib.HTTPTransport, lambda t, u, n: t.handle_request(lib.Request("PUT", u, content=n))
        ),
        "async transport": on(
            lib.AsyncHTTPTransport,
            lambda t, u, n: t.handle_async_request(lib.Request("PUT", u, content=n)),
        ),
    }


def aiohttp_ways():
    def on(work):
        async def way(u, n):
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=False)) as session:
                await (await work(session, u, n)).read()

        return way

    def form(note):
        data = aiohttp.FormData()
        data.add_field("f", file_of(note), filename="f")
        return data

    def without_session(u, n):
        return using(aiohttp.request("POST", u, data=n, ssl=False), lambda answer: answer.read())

    return {
        **{m: on(lambda s, u, n, m=m: getattr(s, m)(u, params={"n": n})) for m in METHODS},
        "aiohttp.request": without_session,
        "request": on(lambda s, u, n: s.request("PUT", u, data=n.encode())),
        "json": on(lambda s, u, n: s.post(u, json=[n])),
        "form": on(lambda s, u, n: s.post(u, data={"n": n})),
        "multipart": on(lambda s, u, n: s.post(u, data=form(n))),
        "file": on(lambda s, u, n: s.post(u, data=file_of(n))),
        "generator": on(lambda s, u, n: s.post(u, data=async_halves(n))),
        "100-continue": on(lambda s, u, n: s.post(u, data=n, expect100=True)),
        "large": on(lambda s, u, n: s.post(u, data=io.BytesIO(b" " * 3_000_000 + n.encode()))),
        "cookie": on(lambda s, u, n: s.get(u, cookies={"n": n})),
    }


def http_client_ways():
    def on(work):
        def way(u, n):
            address = u.partition("://")[2]
            if u.startswith("https"):
                connection = http.client.HTTPSConnection(address, context=TRUSTING)
            else:
                connection = http.client.HTTPConnection(address)
            with closing(connection):
                work(connection, n)
                connection.getresponse().read()

        return way

    def by_hand(body):
        def work(connection, note):
            connection.connect()
            connection.putrequest("POST", "/")
            connection.putheader("Content-Length", len(note))
            connection.endheaders()
            connection.send(body(note))

        return on(work)

    def pool():
        return urllib3.PoolManager(cert_reqs="NONE")

    def prepared(u, n):
        return requests.Request("POST", u, data=n).prepare()

    def top(name):
        return lambda u, n: getattr(requests, name)(u, params={"n": n}, verify=False)

    return {
        "request": on(lambda c, n: c.request("POST", "/", n)),
        "request a file": on(lambda c, n: c.request("POST", "/", file_of(n))),
        "request an iterable": on(lambda c, n: c.request("POST", "/", halves(n))),
        "send bytes": by_hand(str.encode),
        "send a file": by_hand(file_of),
        "send a text file": by_hand(io.StringIO),
        "send an iterable": by_hand(halves),
        "send an array": by_hand(lambda n: array.array("B", n.encode())),
        "urlopen": lambda u, n: urllib.request.urlopen(u, n.encode(), context=TRUSTING).close(),
        "urllib3 fields": lambda u, n: pool().request("POST", u, fields={"n": n}),
        "urllib3 json": lambda u, n: pool().request("POST", u, json=[n]),
        "urllib3 chunked": lambda u, n: pool().urlopen("POST", u, body=halves(n), chunked=True),
        **{f"requests.{name}": top(name) for name in METHODS},
        "requests upload": lambda u, n: requests.post(u, files={"f": file_of(n)}, verify=False),
        "requests file": lambda u, n: requests.put(u, file_of(n), verify=False),
        "requests send": lambda u, n: requests.Session().send(prepared(u, n), verify=False),
        "requests adapter": lambda u, n: requests.adapters.HTTPAdapter().send(
            prepared(u, n), verify=False
        ),
    }


def model_sdk_ways():
    import anthropic
    import openai

    platform.platform()  # The SDKs ask for it, and the first answer in a process runs `uname`.

    def on(client, work):
        def way(u, n):
            is_async = client.__name__.startswith("Async")
            http = (httpx2.AsyncClient if is_async else httpx2.Client)(verify=TRUSTING)
            made = client(base_url=u, api_key="dummy", max_retries=0, http_client=http)
            ask = {"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": n}]}
            return using(made, lambda c: work(c, ask, n))

        return way

    async def streamed(create, ask):
        await using(await settled(create(**ask, stream=True)), id)

    of_openai = {
        "chat": lambda c, ask, n: c.chat.completions.create(**ask),
        "streaming": lambda c, ask, n: streamed(c.chat.completions.create, ask),
        "responses": lambda c, ask, n: c.responses.create(model="m", input=n),
        "upload": lambda c, ask, n: c.files.create(file=file_of(n), purpose="batch"),
    }
    of_anthropic = {
        "messages": lambda c, ask, n: c.messages.create(**ask),
        "streaming": lambda c, ask, n: streamed(c.messages.create, ask),
        "stream helper": lambda c, ask, n: using(c.messages.stream(**ask), id),
    }
    clients = dict.fromkeys((openai.OpenAI, openai.AsyncOpenAI), of_openai)
    clients |= dict.fromkeys((anthropic.Anthropic, anthropic.AsyncAnthropic), of_anthropic)
    return {
        f"{client.__name__} {name}": on(client, work)
        for client, table in clients.items()
        for name, work in table.items()
    }


def boto3_ways():
    import boto3
    from botocore.config import Config

    session = boto3.Session("dummy", "dummy", region_name="eu-west-1")
    config = Config(proxies={}, retries={"total_max_attempts": 1}, s3={"addressing_style": "path"})

    def on(service, work):
        def way(u, n):
            with closing(session.client(service, endpoint_url=u, verify=False, config=config)) as c:
                work(c, n)

        return way

    return {
        "put_object": on("s3", lambda c, n: c.put_object(Bucket="b", Key="k", Body=n)),
        "upload_fileobj": on("s3", lambda c, n: c.upload_fileobj(file_of(n), "b", "k")),
        "put_item": on("dynamodb", lambda c, n: c.put_item(TableName="t", Item={"n": {"S": n}})),
        "send_message": on("sqs", lambda c, n: c.send_message(QueueUrl="q", MessageBody=n)),
    }


LIBRARIES = {
    "httpx": lambda: httpx_ways(httpx),
    "httpx2": lambda: httpx_ways(httpx2),
    "aiohttp": aiohttp_ways,
    "http.client": http_client_ways,
    "openai and anthropic": model_sdk_ways,
    "boto3": boto3_ways,
}


def received_by(server, url=None):
    async def attempt(way, note):
        server.bodies.clear()
        server.heads.clear()
        await settled(way(url or server.url, note))
        return note.encode() in b"".join(server.bodies + server.heads)

    return attempt


@pytest.fixture(autouse=True)
def _no_aws_account(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.delenv("AWS_PROFILE", raising=False)


@pytest.mark.parametrize("site", ["eu", pytest.param("secure", marks=pytest.mark.slow)])
@pytest.mark.parametrize("library", LIBRARIES)
async def test_each_way_is_read(library, site, request):
    server = request.getfixturevalue(site)
    server.answer, server.keeps_alive = b"" if library == "boto3" else b"{}", True

    await assert_each_is_read(LIBRARIES[library](), received_by(server), server.url)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxy_is_not_the_destination(scheme, eu, secure, tls):
    eu.tls, url = tls, f"{scheme}://127.0.0.1:{secure.server_port}"

    async def with_aiohttp(u, n):
        async with aiohttp.ClientSession() as session:
            await (await session.post(u, data=n, proxy=eu.url, ssl=False)).read()

    ways = {
        "httpx": lambda u, n: httpx.post(u, content=n, proxy=eu.url, verify=TRUSTING),
        "httpx2 async": lambda u, n: using(
            httpx2.AsyncClient(proxy=eu.url, verify=TRUSTING), lambda c: c.post(u, content=n)
        ),
        "urllib3": lambda u, n: urllib3.ProxyManager(eu.url, cert_reqs="NONE").request(
            "POST", u, body=n
        ),
        "aiohttp": with_aiohttp,
    }
    await assert_each_is_read(ways, received_by(eu, url), url)


async def test_a_connection_that_was_kept_alive_from_before_the_scenario(secure):
    secure.keeps_alive = True
    plain, concurrent = httpx.Client(verify=TRUSTING), httpx.AsyncClient(verify=TRUSTING)
    session, other = requests.Session(), aiohttp.ClientSession()

    async def with_aiohttp(u, n):
        await (await other.post(u, data=n, ssl=False)).read()

    ways = {
        "httpx": lambda u, n: plain.post(u, content=n),
        "httpx async": lambda u, n: concurrent.post(u, content=n),
        "requests": lambda u, n: session.post(u, n, verify=False),
        "aiohttp": with_aiohttp,
    }
    for way in ways.values():
        await settled(way(secure.url, "warm"))

    async def then_close(u, n):
        await with_aiohttp(u, n)
        await asyncio.gather(other.close(), concurrent.aclose())

    with closing(plain), session:
        await assert_each_is_read(ways | {"closing": then_close}, received_by(secure), secure.url)
