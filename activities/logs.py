"""Structured log lines that carry the tenant."""

import logging

import structlog

# Through the standard library, so that the host program decides what is shown.
_log = structlog.wrap_logger(
    logging.getLogger("loans"),
    wrapper_class=structlog.stdlib.BoundLogger,
    processors=[structlog.stdlib.filter_by_level, structlog.processors.LogfmtRenderer()],
)


def log_step(event: str, tenant_id: str, application_id: str, **fields: object) -> None:
    """Bound on each call: nothing is left behind for the next tenant's activity to inherit."""
    _log.info(event, tenant_id=tenant_id, application_id=application_id, **fields)
