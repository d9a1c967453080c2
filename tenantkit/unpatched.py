"""`asyncio` and `time` as they were when pytest started, for code that runs during a user's test.

A test may stub `asyncio.sleep` or freeze the clock. These copies are not in `sys.modules`, so
neither `mock.patch` nor freezegun can reach them.
"""

import asyncio
import time
from types import SimpleNamespace
from typing import TYPE_CHECKING

__all__ = ["EPOCH", "asyncio", "time"]

EPOCH = time.time() - time.perf_counter()
"""When `perf_counter` read zero. time-machine changes `time.time` itself, but not that clock."""

if not TYPE_CHECKING:
    asyncio, time = (SimpleNamespace(**vars(module)) for module in (asyncio, time))
