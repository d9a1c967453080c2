"""Deploys, continue-as-new, steps that hang and cancellations, in the recovery suite."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.exceptions import ActivityError, ApplicationError

from tenantkit import Adapter, Recovery, RecoverySuite
from tests.suites.shop import Shop, has, save, step, verdicts_of, write


def found(adapter, rule):
    verdicts = verdicts_of(RecoverySuite, adapter, rule)
    return {(f.code.removeprefix("recovery/"), f.severity) for v in verdicts for f in v.findings}


class Tuned(Shop):
    """Its workflows find `how` in their order."""

    how, grace, limit = "", timedelta(0), None

    def workers(self, client):
        return self.worker_with(
            client,
            activity_executor=ThreadPoolExecutor(2),
            max_concurrent_activities=2,
            graceful_shutdown_timeout=self.grace,
        )

    async def start(self, client, case):
        name = case.tenant.name
        order = {"org": name, "key": case.key, "note": case.canary, "how": self.how}
        return await client.start_workflow(
            self.flows[0].run,
            order,
            id=f"{name}/{case.key}",
            task_queue="q",
            run_timeout=self.limit,
        )


@activity.defn
async def upload(order: dict) -> None:
    await asyncio.sleep(0)
    try:
        await asyncio.sleep(0)
        write(order, "uploaded")
    except asyncio.CancelledError:
        assert activity.is_worker_shutdown()
        if order["how"] == "misreports":
            raise ApplicationError("interrupted", non_retryable=True) from None
        if order["how"] != "swallows":
            raise


@activity.defn
def convert(order: dict) -> None:
    try:
        time.sleep(0)
        write(order, "converted")
    except Exception:
        if order["how"] != "swallows in a thread":
            raise


@workflow.defn
class Uploads:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step(upload, order, attempts=1 if order["how"] == "once" else 3)
        await step(convert, order)


@pytest.mark.parametrize(
    ("how", "grace", "expected"),
    [
        ("", 0, set()),
        ("once", 0, {("outcome-changed", "warning")}),
        ("once", 10, set()),
        ("misreports", 0, {("outcome-changed", "violation")}),
        ("swallows", 10, {("missing-effect", "violation")}),
        ("swallows in a thread", 0, {("missing-effect", "violation")}),
    ],
)
def test_a_deploy_during_a_step(how, grace, expected):
    adapter = Tuned(Uploads, upload, convert, how=how, grace=timedelta(seconds=grace))

    assert found(adapter, "shutdown") == expected


@activity.defn
def copy_pages(order: dict) -> None:
    for page in "ab":
        write(order, page)
        if activity.is_worker_shutdown():
            if order["how"] == "returns":
                return
            raise ApplicationError("let another worker go on")


@workflow.defn
class Copies:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step(copy_pages, order)


@pytest.mark.parametrize("how", ["returns", "raises"])
def test_a_step_that_asks_about_a_shutdown_gets_to_act_on_it(how):
    expected = {("missing-effect", "violation")} if how == "returns" else set()

    assert found(Tuned(Copies, copy_pages, how=how), "shutdown") == expected


@workflow.defn
class Pages:
    @workflow.run
    async def run(self, order: dict) -> int:
        done = 0
        for page in range(order.get("page", 0), 3):
            await step(save, order)
            done += 1
            if workflow.info().is_continue_as_new_suggested():
                if order["how"] == "fails":
                    raise ApplicationError("not written yet")
                total = order.get("total", 0) + (1 if order["how"] == "counts one" else done)
                workflow.continue_as_new(order | {"page": page + 1, "total": total})
        return order.get("total", 0) + done


@pytest.mark.parametrize("how", ["", "fails", "counts one"])
def test_a_suggestion_at_every_task_and_at_single_ones(how):
    expected = {("outcome-changed", "violation")} if how else set()

    assert found(Tuned(Pages, how=how), "continue_as_new") == expected


def test_a_workflow_that_never_asks_gets_no_suggestion():
    [*_, last] = verdicts_of(RecoverySuite, Shop(), "continue_as_new")

    assert "no workflow asks" in last.notes[0]


@activity.defn
async def reserve(order: dict) -> None:
    write(order, "reserved", reversible=True)


@activity.defn
async def give_back(order: dict) -> None:
    if has(order, "reserved"):
        write(order, "given back", undoes="reserved")


@workflow.defn
class Reserves:
    @workflow.run
    async def run(self, order: dict) -> None:
        try:
            await step(reserve, order)
            await step(save, order, attempts=0 if order["how"] == "for ever" else 3)
        except ActivityError:
            await step(give_back, order)
            raise


@pytest.mark.parametrize(
    ("how", "limit", "is_cut_off"),
    [
        ("", timedelta(minutes=2), True),
        ("", timedelta(hours=1), False),
        ("for ever", timedelta(days=1), True),
        ("for ever", None, False),
    ],
)
def test_a_run_timeout_that_comes_before_the_clean_up(how, limit, is_cut_off):
    adapter = Tuned(Reserves, reserve, give_back, how=how, limit=limit)

    failing = {one for one in found(adapter, "for_good") if one[1] != "warning"}

    assert failing == ({("compensation-missed", "violation")} if is_cut_off else set())


@activity.defn
async def fetch(order: dict) -> None: ...


@activity.defn
async def report(order: dict) -> None: ...


@workflow.defn
class Catches:
    @workflow.run
    async def run(self, order: dict) -> str:
        state = "saved"
        try:
            try:
                await step(fetch, order)
            except ActivityError:
                if order["how"] != "goes on":
                    raise
            try:
                await workflow.sleep(60)
            except asyncio.CancelledError:
                if order["how"] != "wakes":
                    raise
            await step(save, order)
        except (ActivityError, asyncio.CancelledError):
            state = "not saved"
        await step(report, order)
        return state


class WithNoEffects(Tuned):
    effects = Adapter.effects


@pytest.mark.parametrize(
    ("kind", "how", "stated", "is_ignored"),
    [
        (Tuned, "", [], False),
        (Tuned, "goes on", [], True),
        (Tuned, "wakes", [], True),
        (Tuned, "goes on", [save], False),
        (WithNoEffects, "goes on", [], True),
    ],
)
def test_a_cancelled_case_may_only_clean_up(kind, how, stated, is_ignored):
    adapter = kind(Catches, fetch, report, how=how, recovery=Recovery(after_cancel=stated))

    violations = {
        code for code, severity in found(adapter, "cancellation") if severity == "violation"
    }

    assert violations == ({"cancellation-ignored"} if is_ignored else set())
