"""Getting warnings to whoever shows them.

A warning fails nothing, so no error carries it. Whatever concludes a scenario or a rule reports its
warnings here. They are kept only by the pytest run or the command that is listening.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Self

from tenantkit.model.verdict import Finding

EXPOSED = "server/exposed"
"""The code of the one warning that is about the machine, and is in no verdict."""

# Not a context variable, which would reach neither threads nor fixtures' event loops.
_listeners: list[Warnings] = []


class Warnings:
    """Receives the warnings reported inside its `with` block, unless an inner one does."""

    def __init__(self) -> None:
        self._waiting: dict[Finding, None] = {}

    def __enter__(self) -> Self:
        _listeners.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _listeners.remove(self)

    def add(self, warning: Finding) -> None:
        """Keep it without what sets one run apart from the next."""
        self._waiting[replace(warning, places=(), detail="")] = None

    def take(self) -> list[Finding]:
        """Those received since the last call."""
        taken = list(self._waiting)
        for finding in taken:  # Another thread may be adding one.
            del self._waiting[finding]
        return taken


def keep_warnings(findings: Iterable[Finding]) -> None:
    """Report the warnings among them."""
    for listener in _listeners[-1:]:
        for finding in findings:
            if not finding.fails:
                listener.add(finding)
