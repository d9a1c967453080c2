"""Calls of threads and tasks that no activity started are judged by the data in them."""

import asyncio
import queue
import socket
import sqlite3
import threading
from contextlib import AsyncExitStack, asynccontextmanager, closing

import aiosqlite
import pytest
import requests

from tenantkit import Destination, Harness
from tests.observers.conftest import Handler
from tests.observers.sender import Sender, found, run


@asynccontextmanager
async def a_thread(work):
    jobs = queue.Queue()

    def serve():
        for job in iter(jobs.get, None):
            work(job)
            jobs.task_done()

    threading.Thread(target=serve).start()
    yield lambda job: jobs.put(job) or asyncio.to_thread(jobs.join)
    jobs.put(None)


@asynccontextmanager
async def a_task(work):
    jobs = asyncio.Queue()

    async def serve():
        while True:
            await asyncio.to_thread(work, await jobs.get())
            jobs.task_done()

    task = asyncio.create_task(serve())
    yield lambda job: jobs.put_nowait(job) or jobs.join()
    task.cancel()


@pytest.mark.parametrize("worker", [a_thread, a_task])
async def test_each_kind_of_call_is_judged_by_its_data(worker, us, tmp_path):
    def export(order):
        requests.post(us.url, "a heartbeat")
        requests.post(us.url, order["note"])
        with socket.create_connection(listener.getsockname()) as raw:
            raw.send(order["note"].encode())
        (tmp_path / "south.txt").write_text(order["note"])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with worker(export) as send:
            adapter = Sender(send, Destination("127.0.0.1", region="us"))
            kit = await run(adapter, "residency", "isolation", tenants=["north"])

    calls = [(call.kind, call.tenant) for call in kit.trace.outside_calls]
    assert calls == [("http", None), ("connection", None), ("file", None)]
    codes = ("residency/destination", "isolation/foreign-write")
    assert found(kit.verdicts) == {(code, "violation") for code in codes}


async def test_a_thread_that_an_earlier_scenario_started(us):
    async with AsyncExitStack() as stack:
        exporters = []

        async def send(order):
            if not exporters:
                exporter = a_thread(lambda note: requests.post(us.url, note))
                exporters.append(await stack.enter_async_context(exporter))
            await exporters[0](order["note"])

        adapter = Sender(send, Destination(us.url, region="us"))
        await run(adapter, tenants=["south"])
        kit = await run(adapter, "residency", tenants=["north"])

    assert found(kit.verdicts) == {("residency/destination", "violation")}


async def test_the_test_and_its_servers_accuse_nobody(eu, us, tmp_path, monkeypatch):
    def forwarding(handler, answer=Handler.do_POST):
        answer(handler)
        with closing(sqlite3.connect(tmp_path / "mock.db")) as db:
            db.execute("SELECT ?", [handler.server.bodies[-1]])

    def echo():
        with closing(listener.accept()[0]) as peer:
            peer.send(peer.recv(99))

    def send(order):
        requests.post(eu.url, order["note"])
        with socket.create_connection(listener.getsockname()) as raw:
            raw.send(order["note"].encode())
            raw.recv(99)

    monkeypatch.setattr(Handler, "do_POST", forwarding)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=echo).start()
        own = (eu.url, f"127.0.0.1:{listener.getsockname()[1]}")
        regional = [Destination(pattern, region="eu") for pattern in own]
        async with Harness(Sender(send, *regional), checks=["residency"]) as kit:
            note = kit.canary("north")
            await (await kit.start("north")).result()
            requests.post(us.url, note)
            await asyncio.to_thread(requests.post, us.url, note)
            async with aiosqlite.connect(tmp_path / "seeds.db") as db:
                await db.execute("SELECT ?", [note])

    assert [call.step for call in kit.trace.outside_calls] == ["send", "send"]
