"""Asking a user's predicate or price function about a call, live or after the trace was saved."""

from __future__ import annotations

import contextlib
import enum
import re
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from tenantkit.model.trace import Call

SHAPE_ERRORS = (AttributeError, LookupError, TypeError)
"""The errors that a function raises when given a value of a shape it does not expect."""


def ask(function: Callable[[Call], Any], call: Call) -> bool | float | str:
    """The function's result as a bool or a number, or as a string the error that it raised."""
    if call.answers and (recorded := dict(call.answers).get(_checksum(function))) is not None:
        return recorded  # type: ignore[no-any-return]
    try:
        answer = function(call)
    except SHAPE_ERRORS as error:
        return f"{type(error).__name__}: {error}"
    return answer if isinstance(answer, int | float) else bool(answer)


def answers_of(functions: Iterable[Callable[[Call], Any]], call: Call) -> dict[str, Any]:
    """The answers to keep with a call, since a saved trace loses its arguments' classes."""
    given: dict[str, set[Any]] = {}
    for function in functions:
        with contextlib.suppress(Exception):  # A check that needs the answer raises it again.
            given.setdefault(_checksum(function), set()).add(ask(function, call))
    return {key: next(iter(said)) for key, said in given.items() if key and len(said) == 1}


def _checksum(function: Any) -> str:
    """A checksum that is stable across processes, and changes when the function is edited."""
    code = getattr(function, "__code__", None)
    if code is None:
        return ""
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    enclosed = [value for value in cells if isinstance(value, str | int | float | enum.Enum)]
    parts = (code.co_code, code.co_names, code.co_consts, function.__defaults__, enclosed)
    return f"{zlib.crc32(re.sub(r' at 0x[^>]*', '', ascii(parts)).encode()):08x}"
