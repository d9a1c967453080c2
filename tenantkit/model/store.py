"""Saving a trace as JSON, and opening it again."""

from __future__ import annotations

import dataclasses
import json
import types
import typing
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from tenantkit.model.errors import UsageError
from tenantkit.model.files import write_file
from tenantkit.model.trace import Call, Trace

FORMAT = "tenantkit-trace"
VERSION = 4
# Each version only added fields, whose defaults are right for the earlier ones.
_READABLE = (1, 2, 3, 4)


def save_trace(trace: Trace, path: str | Path) -> None:
    """Write the whole trace, decoded payloads included."""
    document = {"format": FORMAT, "schema": VERSION, **to_plain(trace.for_showing())}
    write_file(path, json.dumps(document, indent=1), "\n")


def load_trace(path: str | Path) -> Trace:
    """Open a trace that any version of tenantkit up to this one saved."""
    try:
        return trace_from(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise UsageError(f"{path} cannot be read as a trace: {error}") from None


def trace_from(text: str | bytes, path: str) -> Trace:
    """The trace that a file holds."""
    try:
        document = json.loads(text)
    except ValueError as error:
        raise UsageError(f"{path} cannot be read as a trace: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UsageError(f"{path} is not a tenantkit trace")
    schema = document.get("schema")
    if not isinstance(schema, int | float) or schema % 1:
        raise UsageError(f"{path} is a damaged trace: `schema` is {schema!r}, not a whole number")
    if schema not in _READABLE:
        raise UsageError(
            f"{path} has trace schema {schema}, and this tenantkit reads "
            f"up to {VERSION}: upgrade tenantkit"
        )
    try:
        trace: Trace = from_plain(Trace, document)
    except (TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"{path} is a damaged trace: {error}") from None
    return dataclasses.replace(trace, calls=tuple(map(as_loaded, trace.calls)))


class _Record(dict[str, Any]):
    """Stands in for a dict or an object, since saved data does not say which it was."""

    def __getattribute__(self, name: str) -> Any:
        return self[name] if name in self else super().__getattribute__(name)


def as_object(data: Any) -> Any:
    """Plain data in a form that code written for the live value can read."""
    if isinstance(data, dict):
        return _Record({key: as_object(item) for key, item in data.items()})
    return [as_object(item) for item in data] if isinstance(data, list) else data


def as_loaded(call: Call) -> Call:
    """The call with its arguments and result rebuilt from their plain data."""
    args, results = (
        [as_object(value.data) for value in call.values if value.role == role]
        for role in ("input", "result")
    )
    result = results[0] if results else None
    return dataclasses.replace(call, args=tuple(args), result=result, is_loaded=True)


def to_plain(value: Any) -> Any:
    """Any part of the model as JSON data. Fields that hold their default are left out."""
    if dataclasses.is_dataclass(value):
        return {
            field.name: to_plain(getattr(value, field.name))
            for field in dataclasses.fields(value)
            if field.metadata.get("stored", True) and getattr(value, field.name) != field.default
        }
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | frozenset):
        return [
            to_plain(item) for item in (sorted(value) if isinstance(value, frozenset) else value)
        ]
    return value.isoformat() if isinstance(value, datetime) else value


def from_plain(kind: Any, data: Any) -> Any:
    """The inverse of `to_plain`, given the type."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if data is None:
        return None
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = _hints(kind)
        return kind(**{name: from_plain(hints[name], data[name]) for name in hints if name in data})
    if origin in (tuple, frozenset):
        return origin(from_plain(arguments[0], item) for item in data)
    if origin is types.UnionType:
        return from_plain(arguments[0], data)
    return datetime.fromisoformat(data) if kind is datetime else data


@cache
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)
