"""Keeping credentials out of what pytest prints of a rule, or of a test that has a harness."""

from __future__ import annotations

import functools
from typing import Any

import pytest
from temporalio.exceptions import TemporalError

from tenantkit.model.errors import TenantkitError
from tenantkit.model.withholding import with_urls_cut
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.record import without_sent_values
from tenantkit.stash import SCENARIOS

# structlog and loguru write their lines to the standard streams.
_CAPTURED = ("Captured log", "Captured stdout", "Captured stderr")


def withhold_values(
    item: pytest.Item, report: pytest.TestReport, error: BaseException | None, *, is_rule: bool
) -> None:
    """Steps are made to fail, and the SDK logs and raises each error, with whatever it quotes."""
    settings = (getattr(item, "funcargs", None) or {}).get("tenantkit_settings")
    harnesses = [one for one in item.stash.get(SCENARIOS, ()) if isinstance(one, Harness)]
    if settings is None or settings.show_values or not (is_rule or harnesses):
        return

    def hide(text: str) -> str:
        return functools.reduce(lambda t, kit: without_sent_values(kit, t), harnesses, text)

    def captured(text: str) -> str:
        note = f"{len(text.splitlines())} lines are left out; --tenantkit-show-values shows them"
        return note if is_rule else hide(text)

    report.sections[:] = [
        (name, captured(text) if name.startswith(_CAPTURED) else text)
        for name, text in report.sections
    ]
    # A test's own errors, such as its assertions, are shown as it wrote them.
    if is_rule or _is_temporals_or_ours(error):
        parts = _tracebacks_in(report.longrepr)
        for traceback, _ in parts:
            for entry in traceback.reprentries:
                entry.reprfuncargs = None
        is_last_ours = isinstance(error, TenantkitError) and hasattr(report.longrepr, "chain")
        for traceback, crash in parts[:-1] if is_last_ours else parts:
            for entry in traceback.reprentries:  # In one go, since hiding reads every call.
                entry.lines = hide(with_urls_cut(" \0".join(entry.lines))).split(" \0")
            if crash:
                crash.message = hide(with_urls_cut(crash.message))


def _is_temporals_or_ours(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_temporals_or_ours, error.exceptions))
    return isinstance(error, TemporalError | TenantkitError)


def _tracebacks_in(shown: Any) -> list[tuple[Any, Any]]:
    """Each with its last line. Under `--tb=native`, one traceback holds the whole chain."""
    if hasattr(shown, "chain"):
        return [(traceback, crash) for traceback, crash, _ in shown.chain]
    return [(shown.reprtraceback, shown.reprcrash)] if hasattr(shown, "reprtraceback") else []
