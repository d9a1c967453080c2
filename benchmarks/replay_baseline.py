"""Replay as the SDK documents it: `from_json` into one `workflow_replay_iterator`."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from benchmarks.replay_workload import Checks


async def main(files: list[Path]) -> None:
    """Replay each file, and raise at the first failure."""

    async def histories() -> AsyncIterator[WorkflowHistory]:
        for file in files:
            yield WorkflowHistory.from_json(file.stem, file.read_text())

    async with Replayer(workflows=[Checks]).workflow_replay_iterator(histories()) as results:
        async for result in results:
            if result.replay_failure:
                raise result.replay_failure


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    asyncio.run(main(sorted(folder.iterdir())))
