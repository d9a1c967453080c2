"""Saying each cause once in a run of many tests."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NotRequired, TypedDict

from tenantkit.model.verdict import SAME_GIST, Finding, Verdict
from tenantkit.report.grouping import cause_of, failures_by_cause, gist_of, is_vague
from tenantkit.report.text import format_cause, printable


class Cause(TypedDict):
    """One reason why a test fails, as plain data that xdist can carry."""

    key: str
    """Equal in all the tests that meet it."""
    title: str
    text: str
    """As the test's failure shows it."""
    alias: NotRequired[str]
    """Another key under which it may have been shown."""
    covers: NotRequired[Sequence[str]]
    """The keys of other causes that need no report after this one's."""
    variables: NotRequired[Sequence[str]]
    """Leaks at one line differ if each is known to sit in other variables."""


def causes_in_verdicts(verdicts: Iterable[Verdict]) -> list[Cause]:
    """In the order in which `format_failures` shows them."""
    return [
        Cause(
            key=_key(first),
            alias=_vague_key(first) if is_vague(first) else _key(first),
            title=_title(first, others),
            covers=[key for one in _covered(first, others) for key in (_key(one), _vague_key(one))],
            text=format_cause(first, others),
            variables=first.variables,
        )
        for first, *others in failures_by_cause(verdicts)
    ]


def _covered(first: Finding, others: Sequence[Finding]) -> list[Finding]:
    """A finding of another topic that shows without this one has a cause of its own."""
    topics = (f"{first.code.partition('/')[0]}/", "adapter/")
    return [first, *(one for one in others if one.code.startswith(topics))]


def _key(finding: Finding) -> str:
    location = finding.location if finding.cause in ("", SAME_GIST) else None
    is_unplaced = is_vague(finding) and not finding.step
    return _vague_key(finding) if is_unplaced else ascii((*cause_of(finding), location))


def _vague_key(finding: Finding) -> str:
    return ascii((finding.code, gist_of(finding)))


def _title(first: Finding, others: Sequence[Finding]) -> str:
    codes = " and ".join(dict.fromkeys(one.code for one in (first, *others)))
    return printable(" at ".join(filter(None, [codes, first.location])))


class FirstReports:
    """Remembers which test showed each cause."""

    def __init__(self) -> None:
        self._tests: dict[str, list[tuple[str, set[str]]]] = {}

    def shown_in(self, test: str, cause: Cause) -> str | None:
        """The other test that has shown it. If there is none, this one must."""
        own = {*cause.get("variables", ())}
        known = (*self._tests.get(cause["key"], ()), *self._tests.get(cause.get("alias", ""), ()))
        for first, variables in known:
            if own & variables or not (own and variables):
                return None if first == test else first
        for key in {cause["key"], *cause.get("covers", ())}:
            self._tests.setdefault(key, []).append((test, own))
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
