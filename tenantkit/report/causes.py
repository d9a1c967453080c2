"""Saying each cause once in a run of many tests."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NotRequired, TypedDict

from tenantkit.model.verdict import Verdict
from tenantkit.report.text import cause_of, failures_by_cause, format_cause, printable


class Cause(TypedDict):
    """One reason why a test fails, as plain data that xdist can carry."""

    key: str
    """Equal in all the tests that meet it."""
    title: str
    text: str
    """As the test's failure shows it."""
    variables: NotRequired[Sequence[str]]
    """Leaks at one line differ if each is known to sit in other variables."""


def causes_in_verdicts(verdicts: Iterable[Verdict]) -> list[Cause]:
    """In the order in which `format_failures` shows them."""
    return [
        Cause(
            key=ascii((*cause_of(first), None if first.cause else first.location)),
            title=printable(" at ".join(filter(None, [first.code, first.location]))),
            text=format_cause(first, others),
            variables=first.variables,
        )
        for first, *others in failures_by_cause(verdicts)
    ]


class FirstReports:
    """Remembers which test showed each cause."""

    def __init__(self) -> None:
        self._tests: dict[str, list[tuple[str, set[str]]]] = {}

    def shown_in(self, test: str, cause: Cause) -> str | None:
        """The other test that has shown it. If there is none, this one must."""
        known, own = self._tests.setdefault(cause["key"], []), {*cause.get("variables", ())}
        for first, variables in known:
            if own & variables or not (own and variables):
                return None if first == test else first
        known.append((test, own))
        return None

    def text(self, test: str, causes: Sequence[Cause]) -> str:
        """Each new cause in full, and a line for each of the others."""
        earlier = [(cause, self.shown_in(test, cause)) for cause in causes]
        blocks = [cause["text"] for cause, first in earlier if first is None]
        lines = [pointer(cause, first) for cause, first in earlier if first]
        return "\n\n".join(filter(None, [*blocks, "\n".join(lines)]))


def pointer(cause: Cause, first: str) -> str:
    """The line that stands for a cause which another test shows."""
    return f"{cause['title']}: see {printable(first)}"
