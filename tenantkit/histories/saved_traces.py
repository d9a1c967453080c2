"""Reading files of which each may be a saved trace or exported histories."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tenantkit.config.reading import decode_text
from tenantkit.histories.history import History
from tenantkit.histories.problem import ReadError, Unreadable
from tenantkit.histories.reader import read_source
from tenantkit.histories.sources import Source
from tenantkit.model.errors import UsageError
from tenantkit.model.store import FORMAT, trace_from
from tenantkit.model.trace import Trace


def read_traces_or_histories(sources: Iterable[Source]) -> Iterator[Trace | History | Unreadable]:
    """Bad input never raises. A trace's runs have its file as their source."""
    for source in sources:
        try:
            trace = _trace_in(source)
        except UsageError as error:
            yield Unreadable.because(ReadError("malformed", str(error)), source.name)
            continue
        if trace is None:
            yield from (history for _, history in read_source(source))
        else:
            yield replace(trace, runs=tuple(replace(r, source=source.name) for r in trace.runs))


def _trace_in(source: Source) -> Trace | None:
    try:
        text = decode_text(source.read())
    except ReadError:  # Reading it as a history reports that.
        return None
    return trace_from(text, source.name) if f'"{FORMAT}"' in text else None
