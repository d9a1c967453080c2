"""`upgrade-check` on a project with a src layout, whose tests use only the SDK."""

import shutil

import pytest

from tests.replay.command import results_of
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
MORE_TESTS = """
import os, pytest
from unittest import mock

def note(word):
    with open(os.environ["LOG"], "a") as log:
        print(word, file=log)

@pytest.mark.parametrize("number", range(2))
def test_again(number):
    note("again")
    asyncio.run(order())

def test_packed():
    note("packed")
    with mock.patch.object(flows, "PACKS", True):
        asyncio.run(order())
    note("to its end")
"""
TIDIES = """
def test_tidily(request):
    request.addfinalizer(lambda: asyncio.run(order()))
"""
REPLAYER = """
from temporalio.worker import Replayer

def test_replay():
    sealed = converter.DataConverter(payload_codec=Reversing())
    Replayer(workflows=[flows.Order], data_converter=sealed)
"""
DEPLOYMENT = """
from temporalio import common, worker
VERSION = common.WorkerDeploymentVersion("shop", "first build")
DEPLOYMENT = worker.WorkerDeploymentConfig(VERSION, use_worker_versioning=True)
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

    first = shop.upgrade_check(*outputs, "--transitions")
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
    lines = second.stdout.splitlines()
    assert lines[0].startswith("found replay/dropped-signal in test_shop.py::test_order")
    assert (lines[-1].split()[0], "->" in second.stdout) == ("failed:", False)
    assert ("recording" in first.stderr, "recording" in second.stderr) == (True, False)


@pytest.mark.parametrize(
    ("steps", "harm"),
    [
        ('for n in set("abcdefgh"): await workflow.sleep(1) if n < "e" else await step(n)', "Any"),
        ('await step(time.strftime("%Y", time.gmtime()))', "That strands no run"),
    ],
)
def test_a_fault_that_the_base_has_too_is_old_and_blocks_nothing(shop, steps, harm):
    shop.edit(FILE, FIRST, f"        {steps}\n")
    shop.commit()

    done = shop.upgrade_check()

    assert (done.returncode, "patched" in done.stdout) == (0, False), done.stdout
    assert all(part in done.stdout for part in ("an old fault", "code that recorded it", harm))


def test_each_run_is_judged_with_its_patches_and_few_tests_run_again(shop, tmp_path):
    shop.edit(FILE, FIRST, f"        if PACKS:\n            await step('pack')\n{FIRST}")
    shop.edit(FILE, "import time\n", "import time\nPACKS = False\n")
    (shop.root / "test_shop.py").write_text(TESTS + MORE_TESTS)
    shop.commit()
    log = tmp_path / "log"
    assert shop.upgrade_check(LOG=str(log)).returncode == 0
    log.unlink()
    shop.edit(FILE, "await step('pack')", "await workflow.sleep(1)")

    done = shop.upgrade_check("--format=json", LOG=str(log))

    failed = [r["source"] for r in results_of(done) if r["status"] != "ok"]
    assert (done.returncode, failed) == (1, ["test_shop.py::test_packed"])
    assert log.read_text().split() == ["packed"]


def test_what_was_not_checked_is_named_and_the_rest_is_judged(shop):
    rare = "        if workflow.info().attempt > 5:\n            await step('again')\n"
    shop.edit(FILE, FIRST, FIRST + rare)
    shop.commit()
    shop.edit(FILE, "await step('again')", "await workflow.sleep(1)")
    line = (shop.root / FILE).read_text().splitlines().index("            await workflow.sleep(1)")

    unreached, accepted = shop.upgrade_check(), shop.upgrade_check("--accept-unreached=src/*")
    shop.edit("test_shop.py", "1 + 1 == 2", f"1 + 2 == 2\n{TIDIES}")
    shop.commit()
    shop.edit(FILE, FIRST, "")
    shop.edit(FILE, "            await workflow.sleep(1)", "            await workflow.sleep(2)")
    gap = shop.upgrade_check()

    assert (unreached.returncode, f"{FILE}:{line + 1}" in unreached.stdout) == (2, True)
    assert f"--accept-unreached {FILE}:{line + 1}" in unreached.stdout
    assert accepted.returncode == 0, accepted.stdout
    assert "mend the failing replays first" in gap.stdout
    assert (gap.returncode, "replay/nondeterminism" in gap.stdout) == (1, True)
    assert "test_shop.py::test_sum fails: assert" in gap.stdout
    assert "test_shop.py::test_tidily starts a workflow in its teardown" in gap.stdout


def test_a_removed_name_fails_although_the_tests_no_longer_load(shop):
    shop.edit("test_shop.py", "import flows", "import flows\nfrom shop.flows import ship")
    shop.commit()
    shop.edit(FILE, "def ship", "def send")

    done = shop.upgrade_check()

    assert (done.returncode, "activity ship was removed" in done.stdout) == (1, True)
    assert "the tests of the working tree do not run" in done.stderr


def test_a_base_whose_tests_only_replay_saved_histories(shop):
    assert shop.upgrade_check().returncode == 0
    [history] = shop.cache.rglob("1-Order.json")
    (shop.root / "saved").mkdir()
    shutil.copy(history, shop.root / "saved/order.json")
    (shop.root / "test_shop.py").write_text(TESTS.partition("async def order")[0] + REPLAYER)
    shop.commit()
    (shop.root / "saved/order.json").write_text("recorded again")
    shop.edit(FILE, FIRST, "")

    done = shop.upgrade_check("--histories", "saved")

    assert (done.returncode, "replay/nondeterminism in saved/order.json" in done.stdout) == (
        1,
        True,
    )


def test_a_pinned_workflow_may_change_under_a_new_build_id_only(shop):
    pinned = "versioning_behavior=common.VersioningBehavior.PINNED"
    shop.edit(FILE, "(sandboxed=False)", f"(sandboxed=False, {pinned})")
    shop.edit(FILE, "activity, workflow", "activity, common, workflow")
    shop.edit("test_shop.py", '"q", **code', '"q", deployment_config=DEPLOYMENT, **code')
    shop.edit("test_shop.py", "class Reversing", f"{DEPLOYMENT}\nclass Reversing")
    shop.commit()
    shop.edit(FILE, FIRST, "")

    same = shop.upgrade_check()
    shop.edit("test_shop.py", '"first build"', '"second build"')
    new = shop.upgrade_check()

    assert (same.returncode, new.returncode, "replay/pinned" in new.stdout) == (1, 0, True)


def test_a_computed_build_id_is_inconclusive_until_it_is_accepted(shop):
    pinned = "versioning_behavior=common.VersioningBehavior.PINNED"
    shop.edit(FILE, "(sandboxed=False)", f"(sandboxed=False, {pinned})")
    shop.edit(FILE, "activity, workflow", "activity, common, workflow")
    shop.edit("test_shop.py", '"q", **code', '"q", deployment_config=DEPLOYMENT, **code')
    shop.edit("test_shop.py", "class Reversing", f"{DEPLOYMENT}\nclass Reversing")
    (shop.root / "main.py").write_text(
        "from temporalio import common, worker\n"
        "def build(client, everything, commit):\n"
        "    version = common.WorkerDeploymentVersion('shop', commit)\n"
        "    config = worker.WorkerDeploymentConfig(version, True)\n"
        "    return worker.Worker(client, workflows=everything, deployment_config=config)\n"
    )
    shop.commit()
    shop.edit(FILE, FIRST, "")

    doubted = shop.upgrade_check()
    accepted = shop.upgrade_check("--accept-unreached", "main.py")

    assert (doubted.returncode, "--accept-unreached main.py:5" in doubted.stdout) == (2, True)
    assert (accepted.returncode, "replay/pinned" in accepted.stdout) == (0, True)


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
