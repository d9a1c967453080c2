"""The real-time limits, and the stopwatch that they are measured with."""

import gc
import io
import math
import pdb
import threading
import time
import traceback
import types
from datetime import timedelta

import pytest

from tenantkit.runtime.state import stopwatch
from tenantkit.runtime.state.limits import Limits
from tenantkit.sdk.threads import thread_stacks
from tests.runtime.flows import RunSteps, Step
from tests.runtime.support import EVERYTHING

NAMES = [name for name, value in vars(Limits).items() if isinstance(value, property)]


@pytest.mark.parametrize("name", NAMES)
def test_every_limit_scales_with_the_timeout(name):
    assert getattr(Limits(180), name) == 3 * getattr(Limits(), name)


def test_a_short_timeout_makes_no_guess_hastier():
    assert (Limits(1).grace, Limits(1).rpc) == (Limits().grace, timedelta(seconds=20))


@pytest.fixture
def counted(monkeypatch):
    """Gives what a stopwatch counts of some seconds, when it is read at a given interval."""
    now = types.SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(stopwatch, "time", types.SimpleNamespace(perf_counter=lambda: now.seconds))

    def count(seconds, interval):
        watch = stopwatch.Stopwatch()
        for _ in range(round(seconds / interval)):
            now.seconds += interval
            watch.read()
        return watch.read()

    return count


def test_the_stopwatch_counts_real_time(counted):
    assert counted(100, 0.5) == 100


def test_time_in_which_every_thread_stood_still_does_not_count(counted):
    assert counted(100, 100) == 1


def test_time_at_a_debuggers_prompt_does_not_count(counted):
    prompting, resume = threading.Event(), threading.Event()

    class Keyboard(io.StringIO):
        def readline(self):
            prompting.set()
            resume.wait()
            return "continue\n"

    def activity_with_a_breakpoint():
        pdb.Pdb(stdin=Keyboard(), stdout=io.StringIO(), nosigint=True, readrc=False).set_trace()
        return "done"

    thread = threading.Thread(target=activity_with_a_breakpoint)
    thread.start()
    assert prompting.wait(60)
    paused = counted(100, 0.5)
    resume.set()
    thread.join()

    assert (paused, counted(100, 0.5)) == (0, 100)


def test_no_garbage_is_collected_while_other_threads_stacks_are_read(monkeypatch):
    collecting, walk = [], traceback.walk_stack
    monkeypatch.setattr(
        traceback, "walk_stack", lambda f: collecting.append(gc.isenabled()) or walk(f)
    )
    over = threading.Event()
    (thread := threading.Thread(target=over.wait)).start()

    stacks = thread_stacks()

    over.set()
    assert thread.ident in stacks
    assert (set(collecting), gc.isenabled()) == ({False}, True)


async def test_settle_waits_for_work_where_the_monotonic_clock_is_coarse(
    tenant_harness, monkeypatch
):
    """On Windows, before Python 3.13, it moves in steps of 15.6 ms."""
    fine = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: math.floor(fine() * 64) / 64)
    async with tenant_harness(**EVERYTHING) as kit:
        for _ in range(5):
            run = await kit.start_workflow(RunSteps, [Step()] * 10)
            await kit.settle()

            assert [call.status for call in run.calls()] == ["completed"] * 10
