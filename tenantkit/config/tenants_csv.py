"""A policy's list of tenants, as a spreadsheet or a database exports it."""

from __future__ import annotations

import csv
import difflib
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tenantkit.config.reading import decode_text
from tenantkit.model.errors import UsageError

_COLUMNS = ("name", "region", "ids", "namespace", "parent")
_SEPARATORS = (",", ";", "\t", "|")
# Such as 1,2 or 1,200, and what a spreadsheet makes of a number: 12.0 and 1.2E+15.
_UNCLEAR_ID = re.compile(r".*[,;].*|\d+\.0+|\d(\.\d+)?E\+\d+")

_Rows = Iterator[tuple[int, list[str]]]


def read_tenants(file: Path, *, needs_regions: bool) -> dict[str, dict[str, Any]]:
    """Each tenant's entry, by its name. Columns that are not ours are ignored."""
    try:
        text = decode_text(file.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    try:
        header, rows = _table(text)
        _check_header(header, needs_regions=needs_regions)
        entries = _entries(header, rows)
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None
    if not entries:
        raise UsageError(f"{file} lists no tenant")
    return entries


def _table(text: str) -> tuple[list[str], _Rows]:
    """The header, which is the first row to have a `name` cell, and the rows below it."""
    tables = []
    for separator in _SEPARATORS:
        # Not strictly, since quotes are out of place under the wrong separator.
        for line, row in _rows(text, separator, strict=False):
            header = [cell.lower() for cell in row]
            if "name" in header:
                tables.append((line, -len({*header} & {*_COLUMNS}), -len(row), separator, header))
            if "name" in header or line > 20:
                break
    if not tables:
        first = text.strip().partition("\n")[0].strip()[:200]
        raise UsageError(
            f"it needs a header row with the column name, and any of {', '.join(_COLUMNS[1:])}, "
            f"separated by commas, semicolons or tabs. It begins with: {first or 'nothing'}"
        )
    start, _, _, separator, header = min(tables, key=lambda table: table[:3])
    return header, ((n, row) for n, row in _rows(text, separator, strict=True) if n > start)


def _rows(text: str, separator: str, *, strict: bool) -> _Rows:
    """The rows that are not empty, each with the line on which it begins."""
    lines = io.StringIO(text, newline="")
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise UsageError(f"line {line} is not CSV ({error}): check its quotes") from None


def _check_header(header: Sequence[str], *, needs_regions: bool) -> None:
    """A column that was meant for us must not pass for an extra one."""
    missing = [column for column in _COLUMNS if column not in header]
    others = [column for column in header if column and column not in _COLUMNS]
    for column in _COLUMNS:
        if header.count(column) > 1:
            raise UsageError(f"the header has the column {column} twice: remove or rename one")
    for column in others:
        for meant in difflib.get_close_matches(column, missing, 1, cutoff=0.82):
            raise UsageError(
                f"the header has the column {column!r}: call it {meant}, or if it is something "
                "else, give it a less similar name"
            )
    if needs_regions and others and "region" in missing:
        raise UsageError(
            "the policy has [regions], and the header has no column region: rename the one of "
            f"{', '.join(others)[:200]} that holds it, or add one"
        )


def _entries(header: Sequence[str], rows: _Rows) -> dict[str, dict[str, Any]]:
    width = max(number for number, column in enumerate(header, 1) if column)
    entries: dict[str, dict[str, Any]] = {}
    for line, row in rows:
        where = f"line {line}"
        if [cell.lower() for cell in row[:width]] == header[:width]:
            continue  # Two exports, joined.
        if len(row) < width or any(row[width:]):
            raise UsageError(
                f"{where} needs {width} cells, and has {len(row)}: use the header's separator, "
                "and quote a cell that holds it"
            )
        cells = zip(header, row, strict=False)
        entry: dict[str, Any] = {key: cell for key, cell in cells if cell and key in _COLUMNS}
        for key, cell in entry.items():
            if re.search(r"[\r\n]" if width > 1 else r"[\r\n;\t]", cell) and key != "ids":
                raise UsageError(
                    f"{where} has the {key} {cell[:80]!r}: check its quotes and its separators"
                )
        name, ids = entry.pop("name", None), entry.get("ids", "").split()
        if name is None:
            raise UsageError(f"{where} has no name: fill it in, or remove the row")
        for unclear in filter(_UNCLEAR_ID.fullmatch, ids):
            raise UsageError(
                f"{where} has the id {unclear!r}: write each id as workflows carry it, and put "
                "spaces between ids"
            )
        if entries.setdefault(name, entry | {"ids": ids}) != entry | {"ids": ids}:
            raise UsageError(f"{where} lists {name} again, with other values: keep one row")
    return entries
