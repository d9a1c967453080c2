"""Contracts from types: what crosses a step's boundary must fit what the other side declares."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadConverter
from typing_extensions import is_typeddict

from tenantkit.sdk.definitions import Signature


def result_problem(value: Any, signature: Signature, converter: PayloadConverter) -> str | None:
    """Why a result would not reach the workflow as the declared type, if it would not."""
    try:
        [payload] = converter.to_payloads([value])
    except Exception as error:
        return f"it cannot be serialised: {with_causes(error)}"
    return _problem(payload, signature.return_type, converter)


def arguments_problem(
    payloads: Sequence[Payload], signature: Signature, converter: PayloadConverter
) -> str | None:
    """Why arguments would not reach the step as its parameter types, if they would not."""
    declared = signature.arg_types
    # The SDK applies types only when the counts match.
    if signature.name is None or declared is None or len(declared) != len(payloads):
        return None
    for position, (payload, hint) in enumerate(zip(payloads, declared, strict=True)):
        if problem := _problem(payload, hint, converter):
            return f"argument {position}: {problem}"
    return None


def bare(hint: Any) -> Any:
    """The type under `Annotated`, `Required`, `NotRequired`, `NewType` and `type` statements."""
    if typing.get_origin(hint) in (typing.Annotated, typing.Required, typing.NotRequired):
        return bare(typing.get_args(hint)[0])
    if type(hint).__name__ == "TypeAliasType":
        return bare(hint.__value__)
    return bare(hint.__supertype__) if isinstance(hint, typing.NewType) else hint


def field_types(owner: Any) -> dict[str, Any]:
    """The declared fields of a dataclass, TypedDict or Pydantic model; none of any other type."""
    if isinstance(owner, type) and hasattr(owner, "model_fields"):
        return {name: field.annotation for name, field in owner.model_fields.items()}
    if not is_typeddict(owner) and not dataclasses.is_dataclass(owner):
        return {}
    try:
        return dict(_hints(owner))
    except NameError:
        return {}


@functools.lru_cache(maxsize=512)
def _hints(owner: Any) -> dict[str, Any]:
    """Evaluating annotations is slow, and every step's arguments ask for the same few."""
    return typing.get_type_hints(owner, include_extras=True)


def optional_keys(typed_dict: Any) -> list[str]:
    """The optional keys. `__optional_keys__` alone is wrong under postponed annotations."""
    return [
        key
        for key, hint in field_types(typed_dict).items()
        if typing.get_origin(hint) is typing.NotRequired
        or (key in typed_dict.__optional_keys__ and typing.get_origin(hint) is not typing.Required)
    ]


def _problem(payload: Payload, hint: Any, converter: PayloadConverter) -> str | None:
    if hint is None or hint is Any:
        return None
    try:
        [decoded] = converter.from_payloads([payload], [hint])
    except Exception as error:
        with contextlib.suppress(Exception):
            [data] = converter.from_payloads([payload])
            return next(_within_optionals(data, hint, converter, ""))
        return with_causes(error)
    return next(_let_through(decoded, hint, "it"), None)


def _within_optionals(
    data: Any, hint: Any, converter: PayloadConverter, where: str
) -> Iterator[str]:
    """The converter says only that `X | None` did not fit. Asked about `X`, it names the field."""
    hint = bare(hint)
    arguments = [part for part in typing.get_args(hint) if part is not types.NoneType]
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        if data is not None and len(arguments) == 1:
            [payload] = converter.to_payloads([data])
            if problem := _problem(payload, arguments[0], converter):
                yield where + problem
    elif isinstance(data, list) and arguments:
        for item in data if len(arguments) == 1 or Ellipsis in arguments else ():
            yield from _within_optionals(item, arguments[0], converter, where)
    elif isinstance(data, dict):
        fields = dict.fromkeys(data, arguments[1]) if len(arguments) == 2 else field_types(hint)
        for key, part in fields.items():
            yield from _within_optionals(data.get(key), part, converter, f"{where}in {key}: ")


def with_causes(error: BaseException) -> str:
    """The converter names the field in one error and the reason in its cause."""
    text = " ".join(str(error).split()) or type(error).__name__
    return f"{text}: {with_causes(error.__cause__)}" if error.__cause__ else text


def _admits_none(hint: Any) -> bool:
    hint = bare(hint)
    origin = typing.get_origin(hint)
    if origin is typing.Literal:
        return None in typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(map(_admits_none, typing.get_args(hint)))
    return not isinstance(origin or hint, type) or hint in (types.NoneType, object, Any)


def _let_through(value: Any, hint: Any, name: str) -> Iterator[str]:
    """Mismatches that the default converter accepts: a bare None, or missing TypedDict keys."""
    hint = bare(hint)
    arguments = [part for part in typing.get_args(hint) if part is not types.NoneType]
    if value is None:
        if not _admits_none(hint):
            yield f"{name} is None, not {hint.__name__ if isinstance(hint, type) else hint}"
    elif typing.get_origin(hint) in (typing.Union, types.UnionType):
        if len(arguments) == 1:
            yield from _let_through(value, arguments[0], name)
    elif is_typeddict(hint) and isinstance(value, Mapping):
        optional = optional_keys(hint)
        for key, part in field_types(hint).items():
            if key in value:
                yield from _let_through(value[key], part, f"{hint.__name__}.{key}")
            elif key not in optional:
                yield f"{hint.__name__} lacks the required field {key}"
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for key, part in field_types(type(value)).items():
            if getattr(value, key, None) is not None:
                yield from _let_through(getattr(value, key), part, f"{type(value).__name__}.{key}")
    elif isinstance(value, list | tuple) and (len(arguments) == 1 or Ellipsis in arguments):
        for item in value:
            yield from _let_through(item, arguments[0], f"an item of {name}")
    elif isinstance(value, dict) and len(typing.get_args(hint)) == 2:
        for item in value.values():
            yield from _let_through(item, typing.get_args(hint)[1], f"a value of {name}")
