"""Observers of log lines, which can leak as payloads do."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager, suppress
from typing import Any

from tenantkit.histories.plain import plain
from tenantkit.model.history import Value
from tenantkit.runtime.observers.protocol import Report
from tenantkit.runtime.state.shared import shared
from tenantkit.sdk.private import LOG_FIELDS

_STANDARD_FIELDS = vars(logging.makeLogRecord({})).keys() | {"message", "asctime"}


@contextmanager
def standard_logs(report: Report) -> Iterator[None]:
    """Report the `logging` module's lines of level INFO and up."""

    class Handler(logging.Handler):
        def emit(self, line: logging.LogRecord) -> None:
            if line.name.partition(".")[0] != "tenantkit":
                names = vars(line).keys() - _STANDARD_FIELDS - LOG_FIELDS
                extra = {name: getattr(line, name) for name in names}
                error = line.exc_info and line.exc_info[1]
                content = {"text": line.msg, "args": line.args, "error": error, **extra}
                report.log(line.name, _line(content))

    root, handler = logging.getLogger(), Handler()
    with _root_at_info():
        root.addHandler(handler)
        try:
            yield
        finally:
            root.removeHandler(handler)


@contextmanager
def structlog_logs(report: Report) -> Iterator[None]:
    """Report structlog's events, if the platform has imported it."""

    def processor(_: object, method: str, event: MutableMapping[str, Any]) -> Any:
        report.log(f"structlog {method}", _line(event))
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


@contextmanager
def loguru_logs(report: Report) -> Iterator[None]:
    """Report loguru's lines of level INFO and up, if the platform has imported it."""

    def sink(message: Any) -> None:
        record = message.record
        error = record["exception"] and record["exception"].value
        content = {"text": record["message"], "error": error, **record["extra"]}
        report.log(f"loguru {record['name']}", _line(content))

    loguru = sys.modules.get("loguru")
    handler = loguru and loguru.logger.add(sink, level="INFO", format=lambda _: "", colorize=False)
    try:
        yield
    finally:
        with suppress(ValueError):  # The platform's own set-up may have removed every handler.
            if loguru:
                loguru.logger.remove(handler)


def _line(content: object) -> list[Value]:
    return [Value("detail", "line", plain(content, str))]  # A log holds an object's text.


@shared
def _root_at_info() -> Iterator[None]:
    """Lower the root's level, without putting more on the user's console."""
    root = logging.getLogger()
    level = root.level
    consoles = [other for other in root.handlers if type(other) is logging.StreamHandler]

    def was_wanted(line: logging.LogRecord) -> bool:
        logger = logging.getLogger(line.name)
        while logger.parent is not None and not logger.level:
            logger = logger.parent
        return logger is not root or line.levelno >= level

    for console in consoles:
        console.addFilter(was_wanted)
    root.setLevel(min(level, logging.INFO))
    try:
        yield
    finally:
        root.setLevel(level)
        for console in consoles:
            console.removeFilter(was_wanted)
