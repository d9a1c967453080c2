"""`tenantkit show`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any

import click

from tenantkit.cli._options import history_options, settings_from
from tenantkit.cli._output import Output
from tenantkit.histories import HistoryResult, Unreadable
from tenantkit.histories.decoding import decode_in_time, decoder_named
from tenantkit.histories.saved_traces import read_traces_or_histories
from tenantkit.histories.sources import find_sources
from tenantkit.model.trace import Trace
from tenantkit.report.history_timeline import timeline_lines, trace_lines


@click.command()
@history_options
@click.option("--show-values", is_flag=True, help="Print each payload's value.")
def show(**options: Any) -> None:
    """Print the timeline of each exported history or saved trace, or say why it cannot be read.

    A PATH is a file, a folder or - for standard input. No workflow code is needed.
    """
    settings = settings_from(options)
    output = Output("show", settings)
    output.take(_show(settings, output))
    output.finish()


async def _show(settings: dict[str, Any], output: Output) -> AsyncIterator[HistoryResult]:
    show_values = settings["show-values"]
    converter = settings.get("data-converter") if show_values else None
    decoder = decoder_named(converter)
    for history in read_traces_or_histories(find_sources(settings["histories"], output.skipped)):
        if isinstance(history, Trace):
            if output.is_text:
                output.say("\n".join(trace_lines(history, show_values=show_values)))
            for result in _results_of(history):
                yield result
            continue
        if isinstance(history, Unreadable):
            yield history.as_result()
            continue
        if output.is_text:
            run = await decode_in_time(history, decoder)
            output.say("\n".join(timeline_lines(run, show_values=show_values)) + "\n")
        yield HistoryResult.of(history, "ok")


def _results_of(trace: Trace) -> Iterator[HistoryResult]:
    for run in trace.runs:
        yield HistoryResult(
            source=run.source,
            status="ok",
            workflow_id=run.workflow_id,
            run_id=run.run_id,
            workflow_type=run.workflow_type,
            events=len(run.events),
        )
