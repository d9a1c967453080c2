"""Failing one outside call of an attempt, with the error that its library would raise."""

from __future__ import annotations

from collections.abc import Callable

from tenantkit.model.fault import INJECTED, Fault
from tenantkit.runtime.state.outgoing import Outgoing


class FailingCall:
    """The plan for an attempt that has such a fault."""

    def __init__(self, fault: Fault, record: Callable[[str], None]) -> None:
        self.has_struck = False
        self._fault = fault
        self._record = record

    def __call__(self, outgoing: Outgoing) -> None:
        """Raise before the call is made, or arrange for its answer to be lost."""
        if self.has_struck or outgoing.number != self._fault.call:
            return
        if self._fault.behaviour.after_work:
            outgoing.lose_answer = self._lose_answer
        else:
            raise outgoing.refusal(self._strike("was not made"))

    def _lose_answer(self) -> str:
        return "" if self.has_struck else self._strike("was made, and its answer was lost")

    def _strike(self, fate: str) -> str:
        self.has_struck = True
        self._record(f"its outside call {self._fault.call} {fate}")
        return f"{self._fault.kind} fault {INJECTED}"
