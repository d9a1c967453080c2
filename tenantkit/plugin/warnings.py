"""The summary's warnings, each cause once."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace

import pytest

from tenantkit.model.store import from_plain, to_plain
from tenantkit.model.verdict import Finding
from tenantkit.report.grouping import cause_of, gist_of
from tenantkit.report.text import format_finding, printable

_VARIANTS_SHOWN = 5


def warnings_of(item: pytest.Item, taken: Iterable[Finding]) -> list[str]:
    """Those of the phase that has just ended, as text that xdist can carry."""
    allowed = allowed_in(item)
    return [json.dumps(to_plain(one)) for one in taken if one.code not in allowed]


def allowed_in(item: pytest.Item) -> set[str]:
    """The codes that the test says it causes on purpose."""
    return {code for marker in item.iter_markers("tenantkit_allow") for code in marker.args}


def format_warnings(warnings: Iterable[tuple[str, str]]) -> Iterator[str]:
    """A block for each cause, given each warning's test and what `warnings_of` made of it."""
    causes: dict[object, tuple[dict[str, Finding], dict[str, None]]] = {}
    for test, text in sorted(warnings):
        finding: Finding = from_plain(Finding, json.loads(text))
        gist = gist_of(finding)
        variants, tests = causes.setdefault(cause_of(replace(finding, message=gist)), ({}, {}))
        variants.setdefault(gist, finding)
        tests[test] = None
    for variants, tests in causes.values():
        (first, *others), (test, *more) = variants.values(), tests
        rows = [("also", other.message) for other in others[:_VARIANTS_SHOWN]]
        if len(others) > _VARIANTS_SHOWN:
            rows.append(("also", f"{len(others) - _VARIANTS_SHOWN} more of this cause"))
        rows.append(("in", f"{test} and {len(more)} more" if more else test))
        lines = (printable(f"  {label:<8} {text}") for label, text in rows)
        yield "\n".join([format_finding(replace(first, step=None, tenant=None)), *lines])
