"""`tenantkit replay`."""

from __future__ import annotations

import contextlib
import re
from typing import Any

import click

from tenantkit.cli._report import HistoriesReport, report_option
from tenantkit.cli._results import Output, history_options, identity_options, settings_from
from tenantkit.model.errors import UsageError
from tenantkit.replay import replay_histories
from tenantkit.replay.loading import rules_from, worker_from
from tenantkit.replay.rules import DRIFT_KINDS

_NAME = "MODULE:NAME"


@click.command()
@click.option(
    "--workflows",
    multiple=True,
    metavar="MODULE[:CLASS]",
    help="A workflow class, or a module or package of them. Repeatable.",
)
@history_options
@report_option
@identity_options
@click.option("--interceptor", "interceptors", multiple=True, metavar=_NAME, help="Repeatable.")
@click.option("--plugin", "plugins", multiple=True, metavar=_NAME, help="Repeatable.")
@click.option("--workflow-runner", metavar=_NAME, help="The worker's sandbox settings.")
@click.option(
    "--passthrough",
    "passthrough_modules",
    multiple=True,
    metavar="MODULE",
    help="A module to pass through the sandbox. Repeatable.",
)
@click.option("--worker-options", metavar=_NAME, help="A dict of any other Replayer arguments.")
@click.option(
    "--fail-on-drift",
    metavar="KINDS",
    help=f"all, none, routing (the default), or some of: {', '.join(DRIFT_KINDS)}.",
)
@click.option("--jobs", type=click.IntRange(min=1), help="Processes. Default: one a core.")
@click.option("--shard", metavar="I/N", help="Replay only the Ith of N parts.")
@click.option("--timeout", type=float, help="Seconds allowed with no progress. Default: 20.")
@click.option("--show-values", is_flag=True, help="Quote payloads and exception messages.")
def replay(**options: Any) -> None:
    """Replay exported histories against today's code, to find nondeterminism and drift.

    A PATH is a file, a folder or - for standard input.
    """
    settings = settings_from(options)
    shard = re.fullmatch(r"(\d{1,9})/(\d{1,9})", settings.get("shard", "1/1"))
    if shard is None:
        raise UsageError(f"--shard takes I/N, such as 2/5, not {settings['shard']!r}")
    output, report = Output("replay", settings), HistoriesReport("replay", settings)
    results = replay_histories(
        settings["histories"],
        worker_from(settings),
        rules_from(settings),
        jobs=settings.get("jobs"),
        shard=(int(shard[1]), int(shard[2])),
        on_skip=output.skipped,
    )
    with contextlib.closing(results):
        for result in results:
            output.add(result)
            report.add(result)
    report.write()
    output.finish()
