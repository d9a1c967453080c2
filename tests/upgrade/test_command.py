"""`upgrade-check` on a project with a src layout, whose tests use only the SDK."""

import pytest

from tests.upgrade.repository import Repository

pytestmark = pytest.mark.slow

FLOWS = """
import time
from datetime import timedelta
from temporalio import activity, workflow

@activity.defn
async def ship(item: str) -> None: ...

async def step(item):
    await workflow.execute_activity(ship, item, start_to_close_timeout=timedelta(minutes=1))

@workflow.defn(sandboxed=False)
class Order:
    held = False

    @workflow.run
    async def run(self) -> None:
        await step("first")
        await workflow.wait_condition(lambda: self.held)

    @workflow.signal
    def hold(self) -> None:
        self.held = True

@workflow.defn
class Refund:
    @workflow.run
    async def run(self) -> None: ...
"""
TESTS = """
import asyncio
from temporalio import converter
from temporalio.api.common.v1 import Payload
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker
from shop import flows

class Reversing(converter.PayloadCodec):
    async def encode(self, payloads):
        return [Payload(data=payload.SerializeToString()[::-1]) for payload in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(payload.data[::-1]) for payload in payloads]

async def order():
    sealed = converter.DataConverter(payload_codec=Reversing())
    async with await WorkflowEnvironment.start_time_skipping(data_converter=sealed) as env:
        code = {"workflows": [flows.Order], "activities": [flows.ship]}
        async with Worker(env.client, task_queue="q", **code):
            handle = await env.client.start_workflow(flows.Order.run, id="1", task_queue="q")
            await env.sleep(60)
            await handle.signal(flows.Order.hold)
            await handle.result()

def test_order():
    asyncio.run(order())

def test_sum():
    assert 1 + 1 == 2
"""
FILE, FIRST = "src/shop/flows.py", '        await step("first")\n'


@pytest.fixture
def shop(tmp_path):
    shop = Repository(tmp_path)
    (shop.root / "src/shop").mkdir(parents=True)
    (shop.root / "src/shop/__init__.py").touch()
    (shop.root / FILE).write_text(FLOWS)
    (shop.root / "test_shop.py").write_text(TESTS)
    shop.commit()
    return shop


def files_of(shop):
    return {path: path.read_bytes() for path in shop.root.rglob("*") if path.is_file()}


def test_it_needs_no_options_touches_nothing_and_says_what_it_covered(shop, tmp_path):
    shop.edit("test_shop.py", "def test_order", "def test_an_order")
    before = files_of(shop)
    outputs = "--junit", tmp_path / "j.xml", "--report", tmp_path / "r.html"

    first = shop.upgrade_check(*outputs)
    assert files_of(shop) == before
    shop.edit(FILE, "@workflow.signal", '@workflow.signal(name="freeze")')
    second = shop.upgrade_check()

    assert first.returncode == 0, first.stdout + first.stderr
    for line in ("types covered: Order", "types not covered: Refund", "Order: ship -> (completed)"):
        assert line in first.stdout
    assert "test_shop.py::test_order" in (tmp_path / "j.xml").read_text()
    assert "Order" in (tmp_path / "r.html").read_text()
    assert (second.returncode, "replay/dropped-signal" in second.stdout) == (1, True)
    assert f"{FILE}:" in second.stdout
    assert ("recording" in first.stderr, "recording" in second.stderr) == (True, False)


@pytest.mark.parametrize(
    "steps",
    [
        'for item in set("abcdefgh"): await step(item)',
        'await step(time.strftime("%Y", time.gmtime()))',
    ],
)
def test_unchanged_code_that_depends_on_the_process_fails(shop, steps):
    shop.edit(FILE, FIRST, f"        {steps}\n")
    shop.commit()

    done = shop.upgrade_check()

    assert (done.returncode, "even on the code that recorded it" in done.stdout) == (1, True)


def test_a_rollback_is_checked_when_asked(shop):
    shop.edit(FILE, FIRST, f'{FIRST}        if workflow.patched("more"): await step("more")\n')

    done = shop.upgrade_check("--rollback")

    assert (done.returncode, "1 nondeterministic, 1 ok" in done.stdout) == (1, True)
    assert "rollback: test_shop.py::test_order" in done.stdout


def test_an_activity_that_is_no_longer_registered(shop):
    shop.edit(FILE, "@activity.defn", '@activity.defn(name="send")')
    shop.edit(FILE, "activity(ship,", 'activity(ship if workflow.patched("send") else "ship",')

    done = shop.upgrade_check()

    assert (done.returncode, "replay/pending-step" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("edit", "arguments", "said"),
    [
        ((FILE, "import time\n", "import absent_package\n"), (), "--test-command"),
        (("test_shop.py", "1 + 1", "1 + 2"), (), "some tests of the base"),
        (None, ("--", "-k", "sum"), "nothing was recorded"),
        (None, ("--test-command", "no-such-program"), "cannot run no-such-program"),
        (None, ("--base", "v9"), "git cannot find the commit 'v9'"),
    ],
)
def test_a_base_that_gives_no_evidence_exits_2(shop, edit, arguments, said):
    if edit:
        shop.edit(*edit)
        shop.commit()

    done = shop.upgrade_check(*arguments)

    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert list(shop.cache.rglob("*.json")) == []


def test_code_that_is_imported_from_the_checkout_is_refused(shop):
    hook = f"import sys\nsys.path.insert(0, {str(shop.root / 'src')!r})\n"
    (shop.root / "conftest.py").write_text(hook)
    shop.commit()

    done = shop.upgrade_check()

    assert (done.returncode, "that revision's copy" in done.stderr) == (2, True), done.stderr
