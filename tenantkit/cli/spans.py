"""`tenantkit spans`."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from tenantkit.cli._options import converter_option, paths_argument, policy_option, settings_from
from tenantkit.histories import Unreadable, read_policy
from tenantkit.histories.decoding import decode_in_time, decoder_named
from tenantkit.histories.history import History
from tenantkit.histories.saved_traces import read_traces_or_histories
from tenantkit.histories.sources import Source, find_sources
from tenantkit.model.history import Run
from tenantkit.model.trace import Trace
from tenantkit.report.otel import send_spans
from tenantkit.report.results_text import format_unreadable

# Runs are sent together so that a child finds its parent, and in batches to bound the memory.
_RUNS_AT_ONCE = 500


@click.command()
@paths_argument
@policy_option
@converter_option
@click.option("--show-values", is_flag=True, help="Also send payloads, errors and full URLs.")
def spans(**options: Any) -> None:
    """Send saved traces or exported histories as OpenTelemetry spans.

    A PATH is a file, a folder or - for standard input. The OTEL_* variables set the destination.
    """
    settings, problems = settings_from(options), list[str]()
    policy = read_policy(settings["policy"]) if "policy" in settings else None
    decoder = decoder_named(settings.get("data-converter"))
    # One loop for all histories, since a codec may hold connections.
    with asyncio.Runner() as loop:
        traces = _traces(
            find_sources(settings["histories"]),
            lambda history: loop.run(decode_in_time(history, decoder)),
            problems,
        )
        sent = sum(send_spans(one, policy, show_values=settings["show-values"]) for one in traces)
    click.echo("\n".join([*problems, f"sent {sent} spans"]), err=True)
    sys.exit(2 if problems or not sent else 0)


def _traces(
    sources: Sequence[Source], decode: Callable[[History], Run], problems: list[str]
) -> Iterator[Trace]:
    runs: list[Run] = []
    for one in read_traces_or_histories(sources):
        if isinstance(one, Trace):
            yield one
        elif isinstance(one, Unreadable):
            problems.append(format_unreadable(one.as_result()))
        else:
            runs.append(decode(one))
        if len(runs) == _RUNS_AT_ONCE:
            yield Trace(runs=tuple(runs))
            runs.clear()
    if runs:
        yield Trace(runs=tuple(runs))
