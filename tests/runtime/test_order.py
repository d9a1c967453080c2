"""Faults that change the order in which results and messages reach a workflow."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, workflow

from tenantkit import Fault, Inconclusive, UsageError


@activity.defn
async def echo(text: str) -> str:
    return text


def step(text):
    return workflow.execute_activity(echo, text, start_to_close_timeout=timedelta(minutes=5))


@workflow.defn(sandboxed=False)
class Echo:
    @workflow.run
    async def run(self, text: str) -> str:
        return await step(text)


@workflow.defn(sandboxed=False)
class Diary:
    """Gives what happened, in order, with the workflow task in which it did."""

    def __init__(self):
        self.entries = []

    def write(self, text):
        self.entries.append((text, workflow.info().get_current_history_length()))

    @workflow.run
    async def run(self, batches: list[str], children: bool = False) -> list:
        async def one(text):
            self.write(
                await (workflow.execute_child_workflow(Echo.run, text) if children else step(text))
            )

        self.write("start")
        for batch in batches:
            await asyncio.gather(*map(one, batch))
        return self.entries

    @workflow.signal
    def note(self):
        self.write("note")

    @workflow.update
    def ask(self):
        self.write("ask")

    @workflow.query
    def count(self) -> int:
        return len(self.entries)


@pytest.fixture
def harness(tenant_harness):
    return tenant_harness(workflows=[Diary, Echo], activities=[echo])


def texts(entries):
    return " ".join(text for text, _ in entries)


@pytest.mark.parametrize(("kind", "tasks"), [("end-last", 3), ("end-together", 1)])
@pytest.mark.parametrize("name", ["echo", "Echo", "stubbed Echo"])
async def test_parallel_steps_end_in_the_order_of_injection(harness, kind, tasks, name):
    async with harness as kit:
        if "stubbed" in name:
            kit.stub(Echo).runs(lambda text: text)
        kit.inject(*(Fault(kind, name.split()[-1], nth=nth) for nth in (3, 1, 2)))
        entries = await kit.execute_workflow(Diary, ["abc"], name != "echo")

    assert texts(entries) == "start c a b"
    assert len({task for _, task in entries[1:]}) == tasks


@pytest.mark.parametrize("name", ["note", "ask"])
async def test_a_message_comes_first_and_again_during_each_step(harness, name):
    async with harness as kit:
        kit.inject(Fault("early-message", Diary), Fault("repeat-message", name))
        kit.inject(Fault("message-during", echo, nth=2), Fault("message-during", echo, nth=3))
        run = await kit.start_workflow(Diary, ["a", "b", "c"])
        await (run.signal(name) if name == "note" else run.update(name))

        assert texts(await run.result()) == f"{name} start a {name} b {name} c"


async def test_a_step_waits_for_the_tests_message(harness):
    async with harness as kit:
        kit.inject(Fault("message-during", echo))
        run = await kit.start_workflow(Diary, ["a"])
        await kit.settle()
        await run.signal("note")

        assert texts(await run.result()) == "start note a"


async def test_a_repeat_that_finds_the_run_closed_is_refused(harness):
    async with harness as kit:
        kit.inject(Fault("early-message"), Fault("repeat-message", "note"))
        await (await kit.start_workflow(Diary, ["a"])).signal("note")
        await kit.settle()

    assert [m.error is None for m in kit.trace.messages if m.name == "note"] == [True, False]


async def test_with_no_message_the_run_goes_on_and_the_faults_never_fire(harness):
    async def send_nothing():
        async with harness as kit:
            kit.inject(Fault("early-message"), Fault("message-during"))
            run = await kit.start_workflow(Diary, ["a"])
            assert await run.query("count") == 1
            assert texts(await run.result()) == "start a"

    with pytest.raises(Inconclusive) as raised:
        await send_nothing()

    assert [finding.code for finding in raised.value.findings] == ["fault/never-fired"] * 2


async def test_a_misspelt_message_is_refused(harness):
    async with harness as kit:
        with pytest.raises(UsageError, match="Did you mean 'note'"):
            kit.inject(Fault("repeat-message", "notes"))
