"""The observer of outside calls: every library's hooks, for as long as any scenario runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tenantkit.runtime.observers.origins import around_start
from tenantkit.runtime.observers.outside import (
    file_reads,
    files,
    http,
    moves,
    native,
    postgres,
    redis,
    responses,
    sockets,
    sql,
    sqlite,
)
from tenantkit.runtime.observers.outside.calls import HOOKS, listeners, patches
from tenantkit.runtime.observers.protocol import Report
from tenantkit.runtime.observers.unowned import around_any_submit
from tenantkit.runtime.state.outgoing import BACKGROUND
from tenantkit.runtime.state.shared import shared

_LIBRARIES = (http, native, postgres, sql, sqlite)  # Importing each adds its hooks.
HOOKS["threading"] = {"Thread.start": around_start}
HOOKS["concurrent.futures.thread"] = {"ThreadPoolExecutor.submit": around_any_submit}


@contextlib.contextmanager
def outside_calls(report: Report) -> Iterator[None]:
    """Report activities' requests, statements, files and other connections."""
    with _hooked():
        listeners.append(report)
        try:
            yield
        finally:
            listeners.remove(report)


@shared
def _hooked() -> Iterator[None]:
    try:
        with patches.applied(), moves.auditing():
            yield
    finally:
        files.forget()
        file_reads.forget()
        redis.forget()
        responses.forget()
        sockets.forget()
        BACKGROUND.attempt.passwords.clear()
