"""Python values as plain data that checks can search."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tenantkit.model.history import UNREAD

_MAX_DEPTH = 200


def attributes(value: object) -> object:
    """Represent a decoded payload object by its attributes, which hold only data."""
    text = text_or_unread(value)
    return text if isinstance(text, str) else getattr(value, "__dict__", None) or text


def text_or_unread(value: object) -> object:
    """Represent a live object by its text, or as unread if that hides any of its strings.

    Its attributes are not followed, since they may lead to every tenant's data.
    """
    text = str(value)
    held = getattr(value, "__dict__", {}).values()
    is_opaque = text.startswith("<") and text.endswith(">")
    hides = any(isinstance(item, str) and repr(item)[1:-1] not in text for item in held)
    if isinstance(value, BaseException) or not (is_opaque or hides):
        return text
    return {UNREAD: f"{type(value).__module__}.{type(value).__qualname__}"}


def plain(
    data: Any,
    other: Callable[[object], object] = attributes,
    first: Callable[[object], object] = lambda value: value,
) -> Any:
    """Any value as JSON data. `first` sees each value, and `other` those of unknown types."""
    return _plain(data, other, first, ())


def _plain(
    data: Any,
    other: Callable[[object], object],
    first: Callable[[object], object],
    within: tuple[int, ...],
) -> Any:
    data = first(data)
    if isinstance(data, enum.Enum):
        data = data.value
    if data is None or isinstance(data, str | int | float):
        return data
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data).decode("latin-1")
    if id(data) in within:
        return "…"
    if len(within) > _MAX_DEPTH:
        return {UNREAD: f"value nested over {_MAX_DEPTH} deep"}
    within = (*within, id(data))
    if isinstance(data, type):
        return str(data)
    if dataclasses.is_dataclass(data):
        data = {field.name: getattr(data, field.name) for field in dataclasses.fields(data)}
    elif callable(dump := getattr(type(data), "model_dump", None)):
        data = dump(data)
    elif isinstance(data, Collection) and hasattr(data, "keys"):
        data = data if isinstance(data, Mapping) else dict(data)
    if isinstance(data, Mapping):
        return {
            str(_plain(k, str, first, within)): _plain(v, other, first, within)
            for k, v in data.items()
        }
    if isinstance(data, set | frozenset):
        return sorted((_plain(item, other, first, within) for item in data), key=repr)
    if isinstance(data, list | tuple):
        return [_plain(item, other, first, within) for item in data]
    return _plain(other(data), other, first, within)
