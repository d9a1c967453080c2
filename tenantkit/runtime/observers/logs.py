"""Observers of log lines, which can leak as payloads do. They add no handler and move no level.

A line of level INFO or up that is switched off in the test may be on in production. It is read
without running any of the platform's code: no formatting, no `__str__` and no filter.
"""

from __future__ import annotations

import dataclasses
import logging
import sys
import threading
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager, suppress
from typing import Any

from tenantkit.histories.plain import plain
from tenantkit.model.history import UNREAD, Value
from tenantkit.runtime.observers.origins import current_origin
from tenantkit.runtime.observers.patches import Hooks, Patches, Wrapped, caller
from tenantkit.runtime.observers.protocol import Observer, Report, activating
from tenantkit.runtime.state.shared import shared
from tenantkit.sdk.private import LOG_FIELDS

__tracebackhide__ = True

_STANDARD_FIELDS = vars(logging.makeLogRecord({})).keys() | {"message", "asctime"}
_DEEPEST = 20
_reading = threading.local()


def _observer(hooks: Callable[[list[Report]], Hooks]) -> Observer:
    reports: list[Report] = []
    patches = Patches(hooks(reports))

    @shared
    def hooked() -> Iterator[None]:
        with patches.applied():
            yield

    @contextmanager
    def observe(report: Report) -> Iterator[None]:
        with hooked():
            reports.append(report)
            try:
                yield
            finally:
                reports.remove(report)

    return observe


def _is_observed(reports: list[Report]) -> bool:
    is_own = getattr(_reading, "now", False)  # An object may log as its text is read.
    return bool(reports and not is_own and (getattr(activating, "run", None) or current_origin()))


def _report(reports: list[Report], name: str, content: dict[str, Any]) -> None:
    _reading.now = True
    try:
        try:
            data = plain(content, str)  # A log holds an object's text.
        except Exception as error:
            data = {**_inert(content), UNREAD: f"log line whose text raised {type(error).__name__}"}
        for report in list(reports):
            report.log(name, [Value("detail", "line", data)])
    finally:
        _reading.now = False


def _inert(data: Any, depth: int = 0) -> Any:
    """The part of a value that its text would show, and that can be read by looking alone."""
    kind = type(data)
    if data is None or kind in (str, bytes, int, float, bool):
        return data
    if depth < _DEEPEST and issubclass(kind, dict):
        return {str(_inert(k, _DEEPEST)): _inert(v, depth + 1) for k, v in dict.items(data)}
    for base in (list, tuple, set, frozenset):
        if depth < _DEEPEST and issubclass(kind, base):
            return [_inert(item, depth + 1) for item in base.__iter__(data)]  # type: ignore[arg-type,unused-ignore]
    if issubclass(kind, BaseException):
        return _inert(data.args, depth + 1)
    if fields := _shown_fields(kind):
        with suppress(AttributeError):
            return _inert({name: object.__getattribute__(data, name) for name in fields}, depth + 1)
    return str.__str__(data) if issubclass(kind, str) else kind.__name__


def _shown_fields(kind: Any) -> list[str]:
    """The fields in the text of a dataclass or a Pydantic model, unless it writes its own."""
    if dataclasses.is_dataclass(kind):
        is_generated = hasattr(kind.__repr__, "__wrapped__") and kind.__str__ is object.__str__
        return [field.name for field in dataclasses.fields(kind) if field.repr and is_generated]
    fields = getattr(kind, "__pydantic_fields__", {})
    is_generated = bool(fields) and kind.__str__.__module__.startswith("pydantic")
    return [name for name, field in fields.items() if field.repr and is_generated]


def _is_off_by_default(logger: Any) -> bool:
    """Whether only the root's level stops its INFO lines, and no filter might redact them."""
    if logger.disabled or logger.filters or logger.manager.disable >= logging.INFO:
        return False
    while logger and not any(handler.filters for handler in logger.handlers):
        if logger.parent is None or logger.level:
            return logger.parent is None
        logger = logger.parent
    return False


def _is_handled(logger: Any, level: int) -> bool:
    if any(level >= handler.level for handler in logger.handlers):
        return True
    return bool(logger.propagate and logger.parent and _is_handled(logger.parent, level))


def _standard_hooks(reports: list[Report]) -> Hooks:
    """Neither function is running when `logging` looks for a line's caller."""

    def call_handlers(call: Wrapped, logger: Any, args: Any, options: Any) -> Any:
        result = call(*args, **options)  # First, since a handler's filter may redact the line.
        with suppress(Exception):
            line = args[0]
            if line.name.partition(".")[0] != "tenantkit" and _is_observed(reports):
                names = vars(line).keys() - _STANDARD_FIELDS - LOG_FIELDS
                extra = {name: getattr(line, name) for name in names}
                error = line.exc_info and line.exc_info[1]
                content = {"text": line.msg, "args": line.args, "error": error, **extra}
                if hasattr(line, "message"):  # It has been formatted, and need not be again.
                    content |= {"text": line.message, "args": _inert(line.args)}
                elif not _is_handled(logger, line.levelno):
                    content = _inert(content)
                _report(reports, line.name, content)
        return result

    def is_enabled_for(ask: Wrapped, logger: Any, args: Any, options: Any) -> Any:
        is_enabled = ask(*args, **options)
        with suppress(Exception):
            if not is_enabled and args[0] >= logging.INFO and _is_observed(reports):
                switched_off(logger)
        return is_enabled

    def switched_off(logger: Any) -> None:
        frame: Any = caller()
        while frame.f_code.co_name == "isEnabledFor":  # An adapter's.
            frame = frame.f_back
        if frame.f_globals is vars(logging) and _is_off_by_default(logger):
            given = frame.f_locals
            own = getattr(given["self"], "extra", None) or {}
            extra = {**own, **(given["kwargs"].get("extra") or {})}
            content = {"text": given["msg"], "args": given["args"], **extra}
            _report(reports, logger.name, _inert(content))

    return {
        "logging": {"Logger.callHandlers": call_handlers, "Logger.isEnabledFor": is_enabled_for}
    }


def _loguru_hooks(reports: list[Report]) -> Hooks:
    last = threading.local()

    def emit(call: Wrapped, _: Any, args: Any, options: Any) -> Any:
        with suppress(Exception):
            record = args[0]
            is_new = record is not getattr(last, "record", None)  # Each handler is given it.
            if is_new and record["level"].no >= logging.INFO and _is_observed(reports):
                last.record, error = record, record["exception"] and record["exception"].value
                content = {"text": record["message"], "error": error, **record["extra"]}
                _report(reports, f"loguru {record['name']}", content)
        return call(*args, **options)

    def log(call: Wrapped, logger: Any, args: Any, options: Any) -> Any:
        with suppress(Exception):
            level, from_decorator, (error, depth, *rest), text, values, named = args
            # loguru counts frames to find a line's caller.
            frame, own, source = sys._getframe(), 0, caller()
            while frame is not source and frame.f_back:
                frame, own = frame.f_back, own + 1
            args = (level, from_decorator, (error, depth + own, *rest), text, values, named)
            core, (*_, patchers, extra) = logger._core, rest
            number = level if isinstance(level, int) else core.levels[level].no
            may_redact = patchers or core.patcher
            if logging.INFO <= number < core.min_level and not may_redact and _is_observed(reports):
                content = {"text": text, "args": values, **extra, **named}
                _report(reports, f"loguru {source.f_back.f_globals['__name__']}", _inert(content))  # type: ignore[union-attr]
        return call(*args, **options)

    return {"loguru": {"_handler.Handler.emit": emit, "_logger.Logger._log": log}}


standard_logs = _observer(_standard_hooks)
"""Reports the `logging` module's lines."""
loguru_logs = _observer(_loguru_hooks)
"""Reports loguru's lines of level INFO and up, if the platform imports it."""


@contextmanager
def structlog_logs(report: Report) -> Iterator[None]:
    """Report structlog's events, if the platform has imported it."""

    def processor(_: object, method: str, event: MutableMapping[str, Any]) -> Any:
        with suppress(Exception):
            if _is_observed([report]):
                _report([report], f"structlog {method}", dict(event))
        return event

    # The list is changed in place, because loggers that are already in use hold on to it.
    structlog = sys.modules.get("structlog")
    processors = structlog.get_config()["processors"] if structlog else []
    if isinstance(processors, list):
        processors.insert(len(processors) - 1, processor)
    try:
        yield
    finally:
        if processor in processors:
            processors.remove(processor)
