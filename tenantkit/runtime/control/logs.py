"""Collecting the log lines of activities and workflows, which can leak as payloads do."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

from tenantkit.histories.payloads import plain
from tenantkit.model.history import Value
from tenantkit.model.trace import Message
from tenantkit.runtime.control.workflow import activating
from tenantkit.runtime.state.recorder import Journal, acting

_STANDARD_FIELDS = vars(logging.makeLogRecord({})).keys() | {"message", "asctime"}
_SDK_FIELDS = {"temporal_activity", "temporal_workflow", "activity_info", "workflow_info"}


@contextmanager
def capturing_logs(journal: Journal) -> Iterator[None]:
    """Record standard and structlog lines of level INFO and up, and leave them as they are."""

    def record(logger: str, content: Any) -> None:
        actor = acting.get()
        source = getattr(activating, "run", None) or (
            actor and actor.attempt and actor.attempt.call
        )
        if source and source.run_id in journal.runs:
            journal.messages.append(
                Message(
                    kind="log",
                    name=logger,
                    tenant=source.tenant,
                    namespace=source.namespace,
                    workflow_id=source.workflow_id,
                    run_id=source.run_id,
                    time=journal.now(),
                    values=(Value("detail", "line", plain(content)),),
                )
            )

    class Handler(logging.Handler):
        def emit(self, line: logging.LogRecord) -> None:
            if line.name.partition(".")[0] != "tenantkit":
                names = vars(line).keys() - _STANDARD_FIELDS - _SDK_FIELDS
                extra = {name: getattr(line, name) for name in names}
                error = line.exc_info and line.exc_info[1]
                record(line.name, {"text": line.msg, "args": line.args, "error": error, **extra})

    def processor(_: object, method: str, event: MutableMapping[str, Any]) -> Any:
        record(f"structlog {method}", event)
        return event

    root, handler = logging.getLogger(), Handler()
    level = root.level
    consoles = [other for other in root.handlers if type(other) is logging.StreamHandler]

    def was_wanted(line: logging.LogRecord) -> bool:
        """Lowering the root's level must not put more on the user's console."""
        logger = logging.getLogger(line.name)
        while logger.parent is not None and not logger.level:
            logger = logger.parent
        return logger is not root or line.levelno >= level

    for console in consoles:
        console.addFilter(was_wanted)
    # The list is changed in place, because loggers that are already in use hold on to it.
    structlog = sys.modules.get("structlog")
    processors = structlog.get_config()["processors"] if structlog else []
    root.addHandler(handler)
    root.setLevel(min(level, logging.INFO))
    if isinstance(processors, list):
        processors.insert(len(processors) - 1, processor)
    try:
        yield
    finally:
        root.removeHandler(handler)
        root.setLevel(level)
        for console in consoles:
            console.removeFilter(was_wanted)
        if processor in processors:
            processors.remove(processor)
