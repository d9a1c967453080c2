"""Running a table of ways to send in one scenario, each in a case of its own."""

import inspect
import traceback
from collections import defaultdict

from temporalio import activity

from tenantkit import Settings
from tenantkit.checks.isolation.canaries import Canaries
from tests.observers.sender import Sender, run


async def settled(result):
    return await result if inspect.isawaitable(result) else result


async def leak_through(ways, attempt):
    """`attempt(way, note)` runs in south's activity, with north's canary.

    Gives the harness, and by each way's name what `attempt` returned and the calls recorded.
    """
    waiting, names, results = list(ways), {}, {}

    async def send(order):
        if order["org"] == "south":
            name = names[activity.info().workflow_id] = waiting.pop(0)
            try:
                results[name] = await settled(attempt(ways[name], order["first"]))
            except Exception:
                results[name] = traceback.format_exc(-1)

    tenants = ["north", *["south"] * len(ways)]
    settings = Settings(show_values=True)
    kit = await run(Sender(send), "isolation", tenants=tenants, settings=settings)
    calls = defaultdict(list)
    for call in kit.trace.outside_calls:
        calls[names[call.workflow_id]].append(call)
    return kit, {name: (results[name], calls[name]) for name in ways}


def leaks(kit, calls):
    """The destinations of those calls that are south's and hold north's canary."""
    canaries = Canaries(kit.trace.canaries)
    return [
        call.destination
        for call in calls
        if call.tenant == "south" and "north" in dict(canaries.within(call.values))
    ]


async def assert_each_is_read(ways, attempt, destination):
    """`attempt` says whether the note arrived. It must be recorded once, with nothing unread."""
    kit, outcomes = await leak_through(ways, attempt)
    problems = []
    for name, (arrived, calls) in outcomes.items():
        there = [url for url in leaks(kit, calls) if url.startswith(destination)]
        unread = [(call.destination, call.unread_because) for call in calls if not call.is_read]
        if arrived is not True or len(there) != 1 or unread:
            problems.append(f"{name}: {arrived=!s}, recorded at {there}, {unread=}")
    assert not problems, "\n".join(problems)
