"""The steps with which a workflow ends once it has been left alone."""

from __future__ import annotations

from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.model.fault import Fault
from tenantkit.runtime.controls.cases import awaits_a_message, has_closed
from tenantkit.runtime.controls.waits import advance_until
from tenantkit.suites.messages.conversation import Conversation

__tracebackhide__ = True

_MOST_JUMPS = 20


async def closing_steps(talk: Conversation) -> list[Fault]:
    """A fault for the first and the last. Empty if it stays open, or cannot be asked."""
    known = len(talk.kit.calls())
    await advance_until(talk.run, lambda: has_closed(talk.run), jumps=_MOST_JUMPS)
    if not has_closed(talk.run) or isinstance(await answer_or_refusal(_drain(talk)), Exception):
        return []
    calls = [call for call in talk.kit.calls()[known:] if call.kind == "activity"]
    names = [call.name for call in calls if call.workflow_id == talk.run.workflow_id]
    ends = [*((name, 1) for name in names[:1]), *((name, names.count(name)) for name in names[-1:])]
    return [Fault("message-during", name, nth=nth) for name, nth in dict.fromkeys(ends)]


async def send_while_closing(fault: Fault, talk: Conversation) -> None:
    """Leave the workflow alone until it is in the fault's step, and send a message then."""
    talk.kit.inject(fault)
    await advance_until(talk.run, lambda: awaits_a_message(talk.run), jumps=_MOST_JUMPS)
    if awaits_a_message(talk.run):
        await talk.send()
        await _drain(talk)


async def _drain(talk: Conversation) -> None:
    """A workflow that has closed, or that takes over from one, need not list what came before."""
    before = talk.handled
    await talk.drain()
    talk.handled = [turn for turn in before if turn not in talk.handled] + talk.handled
