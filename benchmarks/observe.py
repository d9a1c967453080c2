"""A scenario whose activities make outside calls, observed and not."""

from __future__ import annotations

import asyncio
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Any

import requests
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from activities.local_endpoints import local_endpoint
from benchmarks.timing import ROOT, Row
from tenantkit import Adapter, Case, Destination, Harness, Settings, Tenant

_ROUNDS, _SCENARIOS = 7, 5


@workflow.defn(sandboxed=False)
class Exports:
    @workflow.run
    async def run(self, job: dict[str, str]) -> None:
        for _ in range(10):
            minute = timedelta(minutes=1)
            await workflow.execute_activity("export", job, start_to_close_timeout=minute)


class Platform(Adapter):
    tenants = [Tenant("north", region="eu"), Tenant("south", region="us")]
    tenant_of = ["input:0.org"]
    regions = {"eu": ["eu"], "us": ["us"]}

    def __init__(self, *, observe: bool) -> None:
        regional = [Destination(local_endpoint(name), region=name) for name in self.regions]
        self.outside_destinations = [*regional, Destination("sqlite:///*")] if observe else []

    def world(self, folder: Path) -> None:
        self.folder = folder

    def workers(self, client: Client) -> list[Worker]:
        @activity.defn
        async def export(job: dict[str, str]) -> None:
            await asyncio.to_thread(self.export, job)

        return [
            Worker(client, task_queue=name, workflows=[Exports], activities=[export])
            for name in self.regions
        ]

    def export(self, job: dict[str, str]) -> None:
        requests.post(local_endpoint(job["region"]), json=job, headers={"Authorization": "x" * 40})
        with closing(sqlite3.connect(self.folder / "db")) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS notes (note)")
            db.execute("INSERT INTO notes VALUES (?)", [job["note"]])
        (self.folder / job["org"]).write_text(job["note"])

    async def start(self, client: Client, case: Case) -> Any:
        name, region = case.tenant.name, str(case.tenant.region)
        job = {"org": name, "region": region, "note": case.canary + " lorem" * 170}
        return await client.start_workflow(Exports.run, job, id=name, task_queue=region)


async def _scenario(observe: bool) -> float:
    began = time.perf_counter()
    async with Harness(Platform(observe=observe), settings=Settings(observe=observe)) as kit:
        for tenant in kit.adapter.tenants:
            await (await kit.start(tenant)).result()
    assert len(kit.trace.outside_calls) == 80 * observe
    return time.perf_counter() - began


def measure() -> list[Row]:
    """One row. Each side has its own processes, since an audit hook cannot be removed."""

    def seconds(side: str) -> float:
        command = [sys.executable, "-m", "benchmarks.observe", side]
        return float(subprocess.check_output(command, cwd=ROOT))

    pairs = [(seconds("on"), seconds("off")) for _ in range(_ROUNDS)]
    ours, baseline = (statistics.median(side) for side in zip(*pairs, strict=True))
    return [
        ("20 activities with 80 outside calls, against the same unobserved", ours, baseline, "s")
    ]


if __name__ == "__main__":
    times = [asyncio.run(_scenario(sys.argv[1] == "on")) for _ in range(1 + _SCENARIOS)]
    print(statistics.median(times[1:]))
