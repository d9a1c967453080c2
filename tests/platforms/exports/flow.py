"""One step exports a report to each store."""

import asyncio
import queue
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio import activity, workflow


@dataclass
class Job:
    tenant: str
    region: str
    key: str
    text: str


@dataclass
class Exporter:
    folder: Path
    cache: Any
    objects: Any
    spans: queue.Queue

    @activity.defn
    async def export(self, job: Job) -> None:
        await asyncio.to_thread(self._export, job)

    def _export(self, job):
        with self.cache.lock(f"lock:{job.tenant}", timeout=60):
            done = self.folder / f"{job.tenant}-{job.key}.done"
            if not done.exists():
                (self.folder / f"{job.tenant}.txt").write_text(job.text)
                done.touch()
            self.cache.set(f"size:{job.tenant}:{job.key}", len(job.text))
            self.objects.put_object(Bucket="exports", Key=f"{job.tenant}/latest", Body=job.text)
        self.cache.incr("exports")
        (self.folder / "status").write_text(f"last served {job.region}")
        with open(self.folder / "log", "a") as log:
            print(job.text, file=log)
        self.spans.put((job.region, job.text))
        self.spans.join()


@workflow.defn(sandboxed=False)
class Export:
    @workflow.run
    async def run(self, job: Job) -> None:
        await workflow.execute_activity("export", job, start_to_close_timeout=timedelta(minutes=1))
