"""One cause, one report: the first test that meets it shows it, and the others point there.

Only the terminal is folded. Outcomes stay as they are, and JUnit has each failure in full.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import pytest

from tenantkit.model.errors import CheckFailed, TenantkitError, problems_in
from tenantkit.plugin.tracebacks import line_raised_at
from tenantkit.report.annotations import format_annotation
from tenantkit.report.causes import Cause, FirstReports, causes_in_verdicts, pointer
from tenantkit.report.grouping import failures_by_cause
from tenantkit.report.text import printable

# More than this would bury the report, and pytest's short summary names them all.
_REPEATS_NAMED = 10
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}|[0-9a-f]{8}-[0-9a-f-]{27}")


def causes_of(error: BaseException, *, is_ours: bool = False) -> list[Cause]:
    """Nothing for what a user's test raises or asserts by itself."""
    if isinstance(error, CheckFailed):
        return causes_in_verdicts(error.verdicts)
    kind = type(error).__name__
    if problems := problems_in(error):
        return [Cause(key=_digest(why), title=kind, text=line) for line, why in problems.items()]
    if isinstance(error, TenantkitError):
        return [Cause(key=_digest(kind, str(error)), title=kind, text="")]
    location = line_raised_at(error, anywhere=is_ours)
    if location or is_ours:
        texts = [str(error), str(error.__cause__)]
        title = printable(f"{kind} at {location}" if location else kind)
        return [Cause(key=_digest(title, *texts), title=title, text="")]
    return []


def _digest(*texts: str) -> str:
    """An error's text may quote a credential, and some plugins save all of a report."""
    return hashlib.sha256(_ADDRESS.sub("", ascii(texts)).encode()).hexdigest()


def annotations_of(item: pytest.Item, error: BaseException) -> list[tuple[str, str]]:
    """GitHub's annotation for each cause that is a finding, with the cause's key."""
    verdicts = error.verdicts if isinstance(error, CheckFailed) else ()
    return [
        (cause["key"], format_annotation(first, source=str(item.path), context=f"in {item.nodeid}"))
        for cause, (first, *_) in zip(
            causes_in_verdicts(verdicts), failures_by_cause(verdicts), strict=True
        )
    ]


class Folding:
    """Takes the repeats out of pytest's lists of failures, until `restore`."""

    def __init__(self, stats: dict[str, list[Any]], *, shows_failures: bool) -> None:
        self._stats, self._shows_failures = stats, shows_failures
        self._whole: dict[str, list[Any]] = {
            name: stats[name] for name in ("error", "failed") if name in stats
        }
        self._first = FirstReports()
        self._repeats: dict[frozenset[str], tuple[dict[str, str], list[str]]] = {}
        """By the tests that they point to: a line for each cause, and the tests that point."""
        for name, reports in self._whole.items():
            stats[name] = [report for report in reports if self._keeps(report)]

    def restore(self) -> None:
        """The totals and the short summary have every test."""
        self._stats.update(self._whole)

    def lines(self) -> Iterator[str]:
        """The tests that were taken out, under what they point to."""
        has_many = sum(len(tests) for _, tests in self._repeats.values()) > _REPEATS_NAMED
        for pointers, tests in self._repeats.values():
            yield from dict.fromkeys(pointers.values())
            named = [f"{len(tests)} more tests"] if has_many and len(tests) > 1 else tests
            yield from (f"  also in  {printable(test)}" for test in named)

    def _keeps(self, report: Any) -> bool:
        causes: list[Cause] = getattr(report, "tenantkit_causes", [])
        earlier = [(cause, self._first.shown_in(report.nodeid, cause)) for cause in causes]
        repeated = [(cause, pointer(cause, first)) for cause, first in earlier if first]
        crash = getattr(report.longrepr, "reprcrash", None)
        if causes and len(repeated) == len(causes):
            shown_in = frozenset(first for _, first in earlier if first)
            pointers, tests = self._repeats.setdefault(shown_in, ({}, []))
            for cause, line in repeated:
                pointers.setdefault(cause["key"], line)
            tests.append(report.nodeid)
            if crash:
                crash.message = "; ".join(dict.fromkeys(line for _, line in repeated))
            return False
        for cause, line in repeated:
            _replace(report.longrepr, cause["text"], line)
        # In CI, the short summary would print the whole message again.
        if causes and crash and self._shows_failures:
            crash.message = crash.message.partition("\n")[0]
        return True


def _replace(longrepr: Any, block: str, line: str) -> None:
    """Most styles put an `E` before each line of an error's message."""
    pattern = r"(?:[\n\0]E? *)+".join(
        map(re.escape, filter(None, map(str.strip, block.split("\n"))))
    )
    for entry in getattr(getattr(longrepr, "reprtraceback", None), "reprentries", ()):
        entry.lines = re.sub(pattern, lambda _: line, "\0".join(entry.lines)).split("\0")
