"""The other values that a result's type allows: its enums, literals, booleans and optionals."""

from __future__ import annotations

import contextlib
import enum
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from typing_extensions import is_typeddict

from tenantkit.contracts.generate import fields_of, generate, with_fields
from tenantkit.contracts.validate import bare, field_types, optional_keys
from tenantkit.model.errors import UsageError

Spot = tuple[str | int, ...]
"""The fields and list positions that lead to a part of a value."""

_MAX_DEPTH = 5
_SMALL = 2


class _Absent:
    def __repr__(self) -> str:
        return "absent"

    def __reduce__(self) -> str:
        return "ABSENT"


class Key(str):
    """A dict key with its position, which is stable even if the key is a generated id or path."""

    position: int

    @classmethod
    def at(cls, position: int, name: str) -> Key:
        """The key of this name, which is the dict's nth."""
        key = cls(name)
        key.position = position
        return key


ABSENT = _Absent()
"""In place of a value: a TypedDict's key is left out."""


def variations(value: Any, hint: Any, seed: str, spot: Spot = ()) -> Iterator[tuple[Spot, Any]]:
    """Each single change to the value that its type allows. Of a list, only the first item's."""
    options = _options(hint)
    own = next((option for option in options if _is_a(value, option)), None)
    if own is None and value is not None and value is not ABSENT:
        # A stub may give a dict for a dataclass, or a string for an enum.
        own = next((option for option in options if option is not types.NoneType), None)
    for option in options:
        for other in _values_of(option, seed, is_own=option is own):
            if other != value and getattr(other, "value", other) != value:
                yield spot, other
    if isinstance(value, bool) and own in (None, Any, object):
        yield spot, not value
    if len(spot) < _MAX_DEPTH:
        yield from _within(value, own, seed, spot)


def changed(value: Any, spot: Spot, new: Any) -> Any:
    """A copy of the value with one part replaced. Raises `LookupError` if it has no such part."""
    if not spot:
        return new
    key, rest = spot[0], spot[1:]
    if isinstance(key, int) and isinstance(value, list | tuple):
        items = [*value[:key], changed(value[key], rest, new), *value[key + 1 :]]
        return items if isinstance(value, list) else tuple(items)
    fields = fields_of(value)
    if isinstance(key, Key):
        key = str(key) if key in fields else list(fields)[key.position]
    if isinstance(value, dict) and not rest:
        return {k: v for k, v in {**value, key: new}.items() if v is not ABSENT}
    return with_fields(value, {str(key): changed(fields[str(key)], rest, new)})


def _within(value: Any, hint: Any, seed: str, spot: Spot) -> Iterator[tuple[Spot, Any]]:
    arguments = typing.get_args(hint)
    if isinstance(value, list | tuple):
        is_record = isinstance(value, tuple) and len(arguments) == len(value)
        is_record = is_record and Ellipsis not in arguments
        for index, item in enumerate(value if is_record else value[:1]):
            yield from variations(
                item, arguments[index] if arguments else None, seed, (*spot, index)
            )
        return
    fields = fields_of(value)
    hints = field_types(hint if isinstance(value, Mapping) else type(value))
    if isinstance(value, Mapping) and len(arguments) == 2:
        fields = dict(list(fields.items())[:1])
        hints = dict.fromkeys(fields, arguments[1])
    if is_typeddict(hint) and isinstance(value, Mapping):
        for name in optional_keys(hint):
            if fields.setdefault(name, ABSENT) is not ABSENT:
                yield (*spot, name), ABSENT
    has_free_keys = isinstance(value, Mapping) and not is_typeddict(hint)
    for position, (name, item) in enumerate(fields.items()):
        if isinstance(name, str):
            key = Key.at(position, name) if has_free_keys else name
            yield from variations(item, hints.get(name), seed, (*spot, key))


def _options(hint: Any) -> list[Any]:
    hint = bare(hint)
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return [option for part in typing.get_args(hint) for option in _options(part)]
    return [] if hint is None else [hint]


def _is_a(value: Any, option: Any) -> bool:
    origin = typing.get_origin(option)
    if origin is typing.Literal:
        return value in typing.get_args(option)
    if is_typeddict(option):
        required = field_types(option).keys() - set(optional_keys(option))
        return isinstance(value, dict) and required <= value.keys()
    try:
        return isinstance(value, origin or option)
    except TypeError:
        return False


def _values_of(option: Any, seed: str, *, is_own: bool) -> list[Any]:
    if typing.get_origin(option) is typing.Literal:
        return list(typing.get_args(option))
    if isinstance(option, enum.EnumMeta):
        return list(option)
    if option is bool:
        return [True, False]
    if not is_own and option not in (Any, object):
        with contextlib.suppress(UsageError):
            return [_small(generate(option, seed, {}), option)]
    return []


def _small(value: Any, hint: Any) -> Any:
    """Shrink lists and counts, since the workflow may run one step for each."""
    if any(typing.get_origin(option) is typing.Literal for option in _options(hint)):
        return value
    if type(value) is int:
        return min(abs(value), _SMALL)
    if type(value) is list:
        items = [item for option in _options(hint) for item in typing.get_args(option)]
        return [_small(item, items[0] if items else None) for item in value[:_SMALL]]
    hints = field_types(bare(hint) if isinstance(value, dict) else type(value))
    for name, item in fields_of(value).items():
        with contextlib.suppress(Exception):  # The type's own validation may ask for more.
            smaller = with_fields(value, {name: _small(item, hints.get(name))})
            if hasattr(smaller, "model_validate"):
                smaller.model_validate(smaller.model_dump(by_alias=True))
            value = smaller
    return value
