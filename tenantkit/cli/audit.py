"""`tenantkit audit`."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any

import click

from tenantkit.cli._options import (
    history_options,
    identity_options,
    policy_option,
    report_option,
    settings_from,
)
from tenantkit.cli._output import Output
from tenantkit.config.imports import load_converter
from tenantkit.histories import HistoryResult, read_policy
from tenantkit.model.errors import UsageError
from tenantkit.replay import audit_histories
from tenantkit.report.html.histories import HistoriesReport


@click.command()
@policy_option
@history_options
@report_option
@identity_options
def audit(**options: Any) -> None:
    """Check exported histories for work outside a tenant's region, and for mixed-up tenants.

    A PATH is a file, a folder or - for standard input. No workflow code is needed.
    """
    settings = settings_from(options)
    if "policy" not in settings:
        raise UsageError("give --policy FILE, or set policy under [tool.tenantkit]")
    output, report = Output("audit", settings), HistoriesReport("audit", settings)
    output.take(_audit(settings, output), report)
    output.finish()


async def _audit(settings: dict[str, Any], output: Output) -> AsyncIterator[HistoryResult]:
    converter = settings.get("data-converter")
    async for result in audit_histories(
        settings["histories"],
        read_policy(settings["policy"]),
        data_converter=load_converter(converter) if converter else None,
        workflow_id=settings.get("workflow-id", ""),
        namespace=settings.get("namespace", ""),
        on_skip=output.skipped,
        on_unused=output.warn,
    ):
        yield result
