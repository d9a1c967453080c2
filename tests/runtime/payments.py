"""A workflow with effects in a file. Run as a module, this is its worker process."""

import asyncio
import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker


class Ledger:
    """`dies` names the point at which the first attempt to pay kills its own process."""

    def __init__(self, path: Path, dies: str = "") -> None:
        self._path = path
        self._dies = dies

    def lines(self) -> list[str]:
        return self._path.read_text().splitlines() if self._path.exists() else []

    @activity.defn
    async def book(self, entry: str) -> None:
        self._die_at(f"before {entry}")
        with self._path.open("a") as file:
            print(f"{entry}, attempt {activity.info().attempt}", file=file)
        self._die_at(f"after {entry}")

    def _die_at(self, point: str) -> None:
        if point == self._dies and activity.info().attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)


@workflow.defn(sandboxed=False)
class Payment:
    @workflow.run
    async def run(self) -> str:
        for entry in ("reserve", "pay", "notify"):
            await workflow.execute_activity(
                "book", entry, start_to_close_timeout=timedelta(seconds=5)
            )
        return "paid"


async def serve(address: str, queue: str, path: str, dies: str) -> None:
    activities = [Ledger(Path(path), dies).book]
    client = await Client.connect(address)
    await Worker(
        client, task_queue=queue, workflows=[Payment], activities=activities, max_cached_workflows=0
    ).run()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
