"""Contracts from types: what crosses a step's boundary must fit what the other side declares."""

from __future__ import annotations

import dataclasses
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadConverter
from typing_extensions import is_typeddict

from tenantkit.definitions import Signature


def result_problem(value: Any, signature: Signature, converter: PayloadConverter) -> str | None:
    """Why a result would not reach the workflow as the declared type, if it would not."""
    try:
        [payload] = converter.to_payloads([value])
    except Exception as error:
        return f"it cannot be serialised: {_causes(error)}"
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


def _problem(payload: Payload, hint: Any, converter: PayloadConverter) -> str | None:
    if hint is None or hint is Any:
        return None
    try:
        [decoded] = converter.from_payloads([payload], [hint])
    except Exception as error:
        return _causes(error)
    if decoded is None and not _admits_none(hint):
        return f"it is None, not {getattr(hint, '__name__', hint)}"
    return next(_missing_keys(decoded, hint), None)


def _causes(error: BaseException) -> str:
    """The converter names the field in one error and the reason in its cause."""
    text = " ".join(str(error).split()) or type(error).__name__
    return f"{text}: {_causes(error.__cause__)}" if error.__cause__ else text


def _admits_none(hint: Any) -> bool:
    if typing.get_origin(hint) is not None:
        return any(part is None or _admits_none(part) for part in typing.get_args(hint))
    return not isinstance(hint, type) or hint in (types.NoneType, object, Any)


def _missing_keys(value: Any, hint: Any) -> Iterator[str]:
    """The default converter lets a TypedDict through without its required keys."""
    arguments = [part for part in typing.get_args(hint) if part is not types.NoneType]
    if is_typeddict(hint) and isinstance(value, Mapping):
        for key in sorted(hint.__required_keys__ - value.keys()):
            yield f"{hint.__name__} lacks the required field {key}"
        for key, part in _hints(hint).items():
            yield from _missing_keys(value.get(key), part)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for key, part in _hints(type(value)).items():
            yield from _missing_keys(getattr(value, key, None), part)
    elif typing.get_origin(hint) in (typing.Union, types.UnionType):
        if len(arguments) == 1:
            yield from _missing_keys(value, arguments[0])
    elif isinstance(value, list) and len(arguments) == 1:
        for item in value:
            yield from _missing_keys(item, arguments[0])
    elif isinstance(value, dict) and len(arguments) == 2:
        for item in value.values():
            yield from _missing_keys(item, arguments[1])


def _hints(owner: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner)
    except NameError:
        return {}
