"""Sending a case's workflow messages, and remembering what it accepted."""

from __future__ import annotations

import json
import re
from string import ascii_lowercase

from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.histories.plain import plain, text_or_unread
from tenantkit.runtime.controls.cases import has_open_task, rollovers
from tenantkit.runtime.controls.waits import advance_until, refresh_histories
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.lab import Lab
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_TURN = re.compile(r"turn-[a-z]\d{3}")
_MOST_JUMPS = 100


class Conversation:
    """The messages sent to one case."""

    def __init__(self, lab: Lab, kit: Harness, run: CaseHandle) -> None:
        self.kit, self.run = kit, run
        self.handled: list[str] = []
        """The ids that the platform listed when it was last asked."""
        self.redelivered: set[str] = set()
        self.is_final = True
        """Whether the last wait ended with all handled, or with nothing left to happen."""
        self._lab = lab
        self._sent: list[tuple[str, asyncio.Future[object]]] = []

    @property
    def accepted(self) -> list[str]:
        """The ids of the messages that the platform has not refused, each once."""
        return list(dict.fromkeys(turn for turn, task in self._sent if not _is_refused(task)))

    @property
    def rollovers(self) -> int:
        """How often the workflow has continued as new."""
        return rollovers(self.run)

    async def send(self, again: str | None = None) -> str:
        """Send a new message, or an old one again. Its answer may come later."""
        number = len(self._sent) + 1
        # The letter keeps ids from sorting in the order in which they are sent.
        case, turn = self.run.case, again or f"turn-{ascii_lowercase[number * 17 % 26]}{number:03}"
        self.redelivered |= {again} if again else set()
        request = self._lab.call(self.kit, case.tenant, "send_turn", case, turn)
        self._sent.append((turn, await self._lab.sending(self.kit, answer_or_refusal(request))))
        return turn

    async def drain(self) -> None:
        """Move time until all that was accepted has been handled, or never will be."""
        for _ in range(_MOST_JUMPS):
            await self.kit.settle()
            await refresh_histories(self.kit)
            if not has_open_task(self.run):
                await self._read()
                if {*self.accepted} <= {*self.handled}:
                    self.is_final = True
                    return
            if why := await advance_until(self.run, jumps=1):
                await self._read()
                self.is_final = why.gave_up is None
                return
        self.is_final = False

    async def close(self) -> None:
        """Give up on the sends that still wait for an answer."""
        for _, task in self._sent:
            task.cancel()
        await asyncio.gather(*(task for _, task in self._sent), return_exceptions=True)

    async def _read(self) -> None:
        case = self.run.case
        entries = await self._lab.call(self.kit, case.tenant, "handled_turns", case)
        texts = (json.dumps(plain(entry, text_or_unread)) for entry in entries)
        self.handled = [found[0] for found in map(_TURN.search, texts) if found]


def _is_refused(task: asyncio.Future[object]) -> bool:
    return task.done() and not task.cancelled() and isinstance(task.result(), Exception)
