"""How the time and memory of observing grow with the calls, and with their data."""

from __future__ import annotations

import asyncio
import random
import resource
import sqlite3
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import httpx
import requests
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks.timing import ROOT, Row
from tenantkit import Adapter, Case, CheckFailed, Harness, Settings, Tenant

_MEGABYTE = 1_000_000
_ROUNDS = 5


@workflow.defn(sandboxed=False)
class Once:
    @workflow.run
    async def run(self, job: dict[str, str]) -> None:
        await workflow.execute_activity("send", job, start_to_close_timeout=timedelta(hours=1))


class Platform(Adapter):
    tenants = [Tenant("north"), Tenant("south")]
    tenant_of = ["input:0.org"]

    def __init__(self, send: Callable[[], object]) -> None:
        self.send = send

    def workers(self, client: Client) -> Worker:
        @activity.defn
        async def send(job: dict[str, str]) -> None:
            await asyncio.to_thread(self.send)

        return Worker(client, task_queue="q", workflows=[Once], activities=[send])

    async def start(self, client: Client, case: Case) -> Any:
        job = {"org": case.tenant.name, "note": case.canary}
        return await client.start_workflow(Once.run, job, id=case.key, task_queue="q")


def _calls(count: int, canary: str) -> None:
    with httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200))) as client:
        for number in range(count):
            signed = {"Authorization": f"Bearer {number:032}"}
            note = canary if number == count - 1 else ""
            client.post(f"https://api.example/{number}", headers=signed, json={"note": note})


def _data(megabytes: int, canary: str) -> bytes:
    generator = random.Random(1)
    return b"".join([generator.randbytes(_MEGABYTE)] * megabytes + [canary.encode()])


def _blob(megabytes: int, canary: str) -> None:
    sqlite3.connect(":memory:").execute("SELECT length(?)", [_data(megabytes, canary)])


class _Sink(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        left = int(self.headers["Content-Length"])
        while left:
            left -= len(self.rfile.read(min(left, _MEGABYTE)))
        self.send_response_only(204)
        self.end_headers()


def _upload(megabytes: int, canary: str) -> None:
    with HTTPServer(("127.0.0.1", 0), _Sink) as server:
        threading.Thread(target=server.handle_request).start()
        requests.post(f"http://127.0.0.1:{server.server_port}", _data(megabytes, canary))


_WORK = {"calls": _calls, "blob": _blob, "upload": _upload}


async def _scenario(work: str, size: int, observe: bool) -> None:
    """Another tenant's canary comes last, so finding the leak shows that all was searched."""
    platform = Platform(lambda: _WORK[work](size, kit.canary("south")))
    kit = Harness(
        platform, checks=["isolation"], settings=Settings(observe=observe), max_attempts=1
    )
    try:
        async with kit:
            await (await kit.start("north")).result()
    except CheckFailed as failure:
        codes = failure.codes
    else:
        codes = frozenset()
    assert ("isolation/foreign-data" in codes) == observe


def measure() -> list[Row]:
    """Each scenario has its own process, since a process's peak memory never falls."""

    def cost(work: str, size: int, side: str = "on") -> list[float]:
        command = [sys.executable, "-m", "benchmarks.searching", work, str(size), side]
        return [float(figure) for figure in subprocess.check_output(command, cwd=ROOT).split()]

    # A run of under a second varies by half, so the two sizes take turns.
    pairs = [(cost("calls", 10_000)[0], cost("calls", 1000)[0]) for _ in range(_ROUNDS)]
    many, few = (statistics.median(side) for side in zip(*pairs, strict=True))
    rows = [("10,000 signed requests, against 1,000", many, few, "s")]
    for work in ("blob", "upload"):
        (seconds, memory), small = cost(work, 100), cost(work, 10)
        rows.append((f"a 100 MB {work}, against 10 MB", seconds, small[0], "s"))
        rows.append(
            (f"a 100 MB {work}, against unobserved", memory, cost(work, 100, "off")[1], "MB")
        )
    return rows


if __name__ == "__main__":
    asyncio.run(_scenario(sys.argv[1], 1, sys.argv[3] == "on"))  # Imports are not measured.
    began = time.process_time()
    asyncio.run(_scenario(sys.argv[1], int(sys.argv[2]), sys.argv[3] == "on"))
    print(time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
