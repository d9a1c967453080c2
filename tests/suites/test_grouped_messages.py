"""Bursts and crashes that share a conversation give the findings that they give one by one."""

import pytest
from temporalio import activity, workflow

from tenantkit import MessageSuite
from tests.suites.shop import step, write
from tests.suites.test_sharing_evidence import Chat
from tests.suites.twins import twins


@activity.defn
async def think(order: dict, turn: str) -> None:
    """Takes time, and does nothing."""


@activity.defn
async def answer(order: dict, turn: str) -> None:
    if order["flaw"] == "trusts a retry" and activity.info().attempt > 1:
        return
    write(order, turn, once=order["flaw"] != "answers again")


@workflow.defn
class Talks:
    def __init__(self):
        self.inbox = []

    @workflow.run
    async def run(self, order: dict) -> None:
        await step(answer, order, order["key"])
        while True:
            await workflow.wait_condition(lambda: bool(self.inbox))
            turn = self.inbox.pop(0)
            await step(think, order, turn)
            waiting = list(self.inbox)
            await step(answer, order, turn)
            if order["flaw"] == "keeps an old inbox":
                self.inbox = waiting

    @workflow.signal
    def say(self, turn: str) -> None:
        self.inbox.append(turn)


@pytest.mark.parametrize(
    ("flaw", "rule", "findings", "scenarios"),
    [
        ("", "burst", set(), (2, 3)),
        ("", "crashes", set(), (2, 5)),
        ("keeps an old inbox", "burst", {("message/lost", "a burst during answer")}, (3, 3)),
        (
            "answers again",
            "crashes",
            {("message/handled-twice", "kit.inject(Fault('crash-after', 'answer'))")},
            (3, 5),
        ),
        (
            "trusts a retry",
            "crashes",
            {("message/lost", "kit.inject(Fault('crash-before', 'answer'))")},
            (5, 5),
        ),
    ],
)
def test_a_shared_conversation_finds_what_single_ones_do(flaw, rule, findings, scenarios):
    grouped, single = twins(MessageSuite, Chat(Talks, think, answer), rule, cases=[{"flaw": flaw}])

    assert grouped.findings == single.findings
    assert {(code, when) for code, _, _, when in grouped.findings} == findings
    assert grouped.faults == single.faults
    assert (grouped.scenarios, single.scenarios) == scenarios
