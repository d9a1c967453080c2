"""Tracebacks that hold only the user's code, in every style of pytest's."""

from __future__ import annotations

import itertools
from types import TracebackType

import pytest
from temporalio.exceptions import TemporalError

from tenantkit.model.errors import TenantkitError
from tenantkit.sdk.source_lines import format_line, is_projects, is_users

_CALLERS = ("tenantkit.adapter.calling", "tenantkit.runtime.harness", "tenantkit.suites.")


def trim_traceback(item: pytest.Item, report: pytest.TestReport, error: BaseException) -> None:
    """Leave out the frames of pytest, asyncio, the SDK and ours. `--full-trace` keeps them."""
    entries = _entries(error)
    if item.config.getoption("fulltrace", False) or not entries:
        return
    links = [error]
    for link in links:
        behind = link.__cause__ or link.__context__
        if behind is not None and all(behind is not one for one in links):
            links.append(behind)
    wholes = [link.__traceback__ for link in links]
    try:
        for link in links:
            link.with_traceback(_linked(_kept(link)))
        # pytest needs one frame, and prints no source for one that is hidden.
        hidden = [one for one in entries if "__tracebackhide__" in one.tb_frame.f_globals]
        error.with_traceback(error.__traceback__ or _linked((hidden or entries)[-1:]))
        report.longrepr = item.repr_failure(pytest.ExceptionInfo.from_exception(error))
        shown = getattr(report.longrepr, "reprtraceback", None)
        if shown and not _kept(error):
            shown.extraline = None  # It would say that every frame is hidden.
    finally:
        for link, whole in zip(links, wholes, strict=True):  # A debugger gets them all.
            link.with_traceback(whole)


def line_raised_at(error: BaseException, *, anywhere: bool = False) -> str | None:
    """The project's innermost line, if that is `anywhere`, or in code which the harness called."""
    entries = _entries(error)
    while entries and not is_projects(_file(entries[-1])):
        entries.pop()
    if not any(anywhere or _module(entry).startswith(_CALLERS) for entry in entries):
        return None
    return format_line((_file(entries[-1]), entries[-1].tb_lineno))


def _kept(error: BaseException) -> list[TracebackType]:
    entries = _entries(error)
    below = itertools.dropwhile(lambda entry: not is_projects(_file(entry)), entries)
    kept = [entry for entry in below if is_users(_file(entry))]
    # An error that we did not mean to raise is of no use without its line.
    last = [] if isinstance(error, TenantkitError | TemporalError) else entries[-1:]
    return kept + [one for one in last if _module(one).startswith("tenantkit.")]


def _entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _file(entry: TracebackType) -> str:
    return entry.tb_frame.f_code.co_filename


def _module(entry: TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__"))


def _linked(entries: list[TracebackType]) -> TracebackType | None:
    linked = None
    for entry in reversed(entries):
        linked = TracebackType(linked, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return linked
