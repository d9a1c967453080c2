"""Run in a copy of the loan platform: replays a recording, and prints the codes that fail."""

import asyncio
import sys
from pathlib import Path

from tenantkit.histories.reader import read_histories
from tenantkit.replay.gate import ReplayGate
from tenantkit.replay.rules import ReplayRules
from tenantkit.runtime.controls.worker_options import workers_of


async def failing_codes(files, wanted):
    workers = await workers_of("tests.loan.adapter:LoanPlatform", None)
    codes = set()
    async with ReplayGate({"workers": workers}, ReplayRules()) as gate:
        gate.at_every_wait = True  # As `upgrade-check` has it.
        for history in read_histories(files):
            codes |= {f.code for f in (await gate.replay(history)).findings if f.fails}
            if wanted in codes:
                break
    return codes


if __name__ == "__main__":
    recording, wanted = sys.argv[1:]
    files = sorted(Path(recording).glob("*/*.json"))
    assert files
    print(*asyncio.run(failing_codes(files, wanted)))
