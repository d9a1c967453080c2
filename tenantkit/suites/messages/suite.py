"""The message suite."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from tenantkit.checks.evidence import Evidence
from tenantkit.checks.messages import check_messages
from tenantkit.model.fault import Fault
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.controls.disturbances import disarm_faults
from tenantkit.runtime.controls.records import unfired_faults
from tenantkit.suites.engine.conclusion import FAULTS
from tenantkit.suites.engine.fault_names import as_code
from tenantkit.suites.engine.grouping import Suspect, sweep_in_groups
from tenantkit.suites.engine.lab import Lab, NotChecked, RuleEnded
from tenantkit.suites.engine.ledger import Keep
from tenantkit.suites.engine.suite import Suite, rule
from tenantkit.suites.engine.sweep import Unit
from tenantkit.suites.messages.closing import closing_steps, send_while_closing
from tenantkit.suites.messages.conversation import Conversation

T = TypeVar("T")
_Upset = Callable[[Sequence[T], Conversation], Awaitable[Sequence[T]]]
"""Sends messages under some disturbances at once, and gives those that they really met."""
_BURST = 6
# One is being handled, and two wait: the fewest that can change places.
_SHORT_BURST = 3
_MESSAGES = Evidence(
    "messages",
    "message/none-handled",
    "the platform accepted fewer than two messages",
    "send_turn() raises, or the workflow ends after its first case",
    least=2,
)


class MessageSuite(Suite):
    """Each accepted message is handled once and in order. What was sent is the oracle."""

    needs = ("send_turn", "handled_turns")
    _topic = "message"

    ordered: bool = True
    """Whether the platform promises to handle a workflow's messages in order."""
    deduplicates: bool = True
    """Whether it promises to handle a message once, though it is delivered twice."""
    rollover_within: int = 30
    """The number of messages after which the workflow has surely continued as new."""

    @rule(sees=[_MESSAGES])
    async def test_a_burst(self, lab: Lab) -> None:
        """Several messages arrive while the first is being handled, at each of its steps.

        A failure means that a handler does the work itself, or keeps only the newest message.
        Have it append to an inbox that the run method works through.
        """
        steps = await self._steps_of_a_turn(lab)

        async def burst(some: Sequence[str], talk: Conversation) -> list[str]:
            # How many messages the inbox can take does not depend on the step.
            [step] = some
            count = _BURST if step == steps[0] else _SHORT_BURST
            return [step] if await _burst_during(step, talk, count) else []

        await self._sweep(lab, [[step] for step in steps], "a burst during {}".format, burst)

    @rule(sees=[_MESSAGES])
    async def test_continue_as_new_at_each_turn(self, lab: Lab) -> None:
        """Continue-as-new is suggested at each workflow task, and messages wait across it.

        A failure means that the inbox is not among its arguments, or that a handler is cut off.
        """
        turns, steps = await self._rollover(lab)
        async with self._conversation(lab, "a burst across continue-as-new", rolls=True) as talk:
            await _burst_during(steps[0], talk, turns + _BURST)

    @rule(sees=[_MESSAGES])
    async def test_a_message_during_the_rollover(self, lab: Lab) -> None:
        """A message arrives in each step of the last turn before continue-as-new, and just after.

        A failure means that the inbox is copied, or found empty, before the run's last await.
        """
        turns, steps = await self._rollover(lab)
        for step in (*steps, None):
            when = f"a message {f'during {step}' if step else 'while idle'}, before continue-as-new"
            async with self._conversation(lab, when, rolls=True) as talk:
                await _one_by_one(talk, turns - 1)
                holds = [talk.kit.stub(step).holds(after=True)] if step else []
                await _burst(talk, 2)
                for hold in holds:
                    hold.remove()

    @rule(sees=[_MESSAGES, FAULTS])
    async def test_crashes(self, lab: Lab) -> None:
        """The workers die before, and after, each step of a turn, while more messages wait.

        A failure means a step that is not idempotent, or an inbox in a worker's memory.
        """
        steps = await self._steps_of_a_turn(lab)
        # A crash after a step repeats work, which could make up for what another crash loses.
        turns = [[Fault("crash-before", step) for step in steps]]
        turns += ([Fault("crash-after", step)] for step in steps)
        await self._sweep(lab, turns, lambda fault: as_code([fault]), _crash, restartable=True)

    @rule(sees=[_MESSAGES])
    async def test_a_message_that_is_delivered_twice(self, lab: Lab) -> None:
        """A message comes again while it is handled, and again afterwards.

        A failure means that its id is not remembered from the moment that it is accepted.
        """
        self._require_deduplication()
        steps = await self._steps_of_a_turn(lab)
        async with self._conversation(lab, "each message delivered again") as talk:
            hold = talk.kit.stub(steps[0]).holds()
            turns = await _burst(talk, 2)
            for turn in turns:
                await talk.send(turn)
            hold.remove()
            await talk.drain()
            await talk.send(turns[-1])

    @rule(sees=[_MESSAGES])
    async def test_a_message_on_both_sides_of_a_rollover(self, lab: Lab) -> None:
        """The last message before continue-as-new comes again after it.

        A failure means that the ids seen so far are not among its arguments. The server
        remembers an update's id only within one run.
        """
        self._require_deduplication()
        turns, _ = await self._rollover(lab)
        async with self._conversation(lab, "delivered again in the next run", rolls=True) as talk:
            await _one_by_one(talk, turns)
            for turn in talk.accepted[-1:]:
                await talk.send(turn)

    @rule(sees=[_MESSAGES])
    async def test_a_message_before_the_run_is_ready(self, lab: Lab) -> None:
        """A message arrives with the first workflow task, and another in the first step.

        A failure means that the run method sets up, or loads, the inbox. Make it in `__init__`.
        """
        steps = [*(await lab.baseline(lab.tenants[0])).faults("message-during")]
        for fault in (Fault("early-message"), *steps[:1]):
            async with self._conversation(
                lab, f"{as_code([fault])}, and a message", early=fault
            ) as talk:
                await talk.send()  # Before waiting for the first could let the workflow close.

    @rule(sees=[_MESSAGES])
    async def test_a_message_during_the_last_step(self, lab: Lab) -> None:
        """A workflow that is left alone begins to close, and a message arrives in those steps.

        A failure means that it is accepted and dropped. Refuse it, or look at the inbox again
        after the last await.
        """
        async with self._conversation(lab, "left alone", closes=True) as talk:
            faults = await closing_steps(talk)
        if not faults:
            raise NotChecked("left alone, the workflow was not seen to run a step and close")
        for fault in faults:
            when = f"{as_code([fault])} as the workflow closes, and a message"
            async with self._conversation(lab, when, closes=True) as talk:
                await send_while_closing(fault, talk)

    def _require_deduplication(self) -> None:
        if not self.deduplicates:
            raise NotChecked("`deduplicates` is off")

    async def _sweep(
        self,
        lab: Lab,
        batches: Sequence[Sequence[T]],
        name: Callable[[T], str],
        upset: _Upset[T],
        **options: Any,
    ) -> None:
        """The disturbances share a conversation, in which each batch has messages of its own."""

        async def alone(one: T, own: Lab) -> None:
            async with self._conversation(own, name(one), **options) as talk:
                await upset([one], talk)

        async def together(group: Sequence[T], own: Lab) -> dict[T, None] | Suspect[T] | None:
            met: list[T] = []
            async with self._conversation(own, "messages one by one", **options) as talk:
                for batch in filter(None, ([one for one in b if one in group] for b in batches)):
                    met += await upset(batch, talk)
                    await talk.drain()
                    disarm_faults(talk.kit)
                    # Later messages might shake loose one that is stuck.
                    order = list if self.ordered else sorted
                    if order(talk.handled) != order(talk.accepted):
                        return Suspect(batch[0]) if len(batch) == 1 else None
            return dict.fromkeys(met)

        every = [one for batch in batches for one in batch]
        await sweep_in_groups(lab, [every], lambda d: Unit(name(d), partial(alone, d)), together)

    @contextlib.asynccontextmanager
    async def _conversation(
        self,
        lab: Lab,
        when: str,
        *,
        rolls: bool = False,
        early: Fault | None = None,
        closes: bool = False,
        **options: Any,
    ) -> AsyncIterator[Conversation]:
        """A case that has run, and whose messages are judged at the end.

        The first message comes at the `early` fault. One that `closes` gets its spare ones first.
        """
        with lab.apart(Keep.EVERYTHING, when=when, edit=_with_losses_as_violations) as own:
            async with own.scenario(**options) as kit:
                if rolls:
                    kit.inject(Fault("suggest-continue", nth=None))
                kit.inject(*filter(None, [early]))
                talk = Conversation(own, kit, await kit.start(own.tenants[0]))
                try:
                    if early:
                        await kit.settle()
                        await talk.send()
                        await kit.settle()
                        disarm_faults(kit)
                    await own.complete(kit, talk.run)
                    await kit.settle()
                    await _one_by_one(talk, 2 if closes else 0)
                    yield talk
                    if not closes:
                        await talk.drain()
                        # Once this is handled, so is all that was still in the inbox.
                        await _one_by_one(talk, 1)
                finally:
                    await talk.close()
            verdict = check_messages(
                kit.trace.cases[0],
                talk.accepted,
                talk.handled,
                redelivered=talk.redelivered,
                ordered=self.ordered,
                is_final=talk.is_final,
            )
            own.add(verdict)
        if lab.stops_early and lab.is_violated:
            raise RuleEnded

    async def _steps_of_a_turn(self, lab: Lab) -> list[str]:
        return (await self._watch(lab, rolls=False))[1]

    async def _rollover(self, lab: Lab) -> tuple[int, list[str]]:
        """How many messages lead to a continue-as-new, and the steps of the last."""
        return await self._watch(lab, rolls=True)

    async def _watch(self, lab: Lab, *, rolls: bool) -> tuple[int, list[str]]:
        async def watch(own: Lab) -> tuple[int, list[str]]:
            turns, has_rolled = 0, False
            async with self._conversation(own, "messages one by one", rolls=rolls) as talk:
                before = talk.rollovers
                while turns < (self.rollover_within if rolls else 1) and not has_rolled:
                    known = len(talk.kit.calls())
                    await _one_by_one(talk, 1)
                    turns, has_rolled = turns + 1, talk.rollovers > before
                calls = [call for call in talk.kit.calls()[known:] if call.kind == "activity"]
            if not calls:
                own.inconclusive(_MESSAGES.code, "a message led to no activity", _MESSAGES.likely)
            elif rolls and not has_rolled:
                own.inconclusive(
                    "message/no-rollover",
                    f"the workflow did not continue as new in {turns} messages, though the server "
                    "suggested it",
                    "its history will outgrow the server's limit, unless `rollover_within` is "
                    "too low",
                )
            if any(verdict.status != "held" for verdict in own.verdicts):
                raise RuleEnded
            return turns, list(dict.fromkeys(call.name for call in calls))

        await lab.baseline(lab.tenants[0])
        return await lab.require(("turns", rolls, self.ordered, self.rollover_within), watch)


async def _burst(talk: Conversation, count: int) -> list[str]:
    """Each is sent once the workflow is idle, so that their order is certain."""
    turns = []
    for _ in range(count):
        turns.append(await talk.send())
        await talk.kit.settle()
    return turns


async def _burst_during(step: str, talk: Conversation, count: int) -> bool:
    hold = talk.kit.stub(step).holds()
    turns = await _burst(talk, count)
    is_met = bool(hold.held) and {*turns} <= {*talk.accepted}
    hold.remove()
    return is_met


async def _crash(faults: Sequence[Fault], talk: Conversation) -> list[Fault]:
    talk.kit.inject(*faults)
    turns = await _burst(talk, 2)
    await talk.drain()
    is_met = {*turns} <= {*talk.accepted}
    return [fault for fault in faults if is_met and fault not in unfired_faults(talk.kit)]


async def _one_by_one(talk: Conversation, count: int) -> None:
    for _ in range(count):
        await talk.send()
        await talk.drain()


def _with_losses_as_violations(verdict: Verdict) -> Verdict:
    """Elsewhere a dropped signal or a handler that is cut off only warns."""
    findings = (
        dataclasses.replace(finding, severity="violation")
        if finding.code in ("message/dropped-signal", "message/handler-cut-off")
        else finding
        for finding in verdict.findings
    )
    return dataclasses.replace(verdict, findings=tuple(findings))
