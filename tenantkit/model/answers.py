"""Asking a user's predicate or price function about a call, live or after the trace was saved."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType
from typing import Any

from tenantkit.model.trace import Call

SHAPE_ERRORS = (AttributeError, LookupError, TypeError)
"""The errors that a function raises when given a value of a shape it does not expect."""
_DEEPEST = 6

_Answer = bool | float | str


def ask(function: Callable[[Call], Any], call: Call) -> _Answer:
    """The function's result as a bool or a number, or as a string the error that it raised.

    A loaded call has lost its arguments' classes. If the function needs those, the answer that
    was saved stands in, as long as the function and the values that it reads are unchanged.
    """
    if not (call.is_loaded and call.answers):
        return _answer(function, call)
    saved: dict[str, _Answer] = dict(call.answers)
    if (key := _fingerprint(function)) in saved:
        return saved[key]
    # Traces up to version 3 know a function by its code alone, so a price is asked for first.
    if (old := saved.get(_checksum(_code_of(function)))) is None:
        return _answer(function, call)
    with contextlib.suppress(Exception):
        if not isinstance(old, bool) and not isinstance(answer := _answer(function, call), str):
            return answer
    return old


def answers_of(
    functions: Iterable[Callable[[Call], Any]], call: Call, loaded: Call
) -> dict[str, _Answer]:
    """The answers to keep with a call: those that it would not get again once it is `loaded`."""
    given: dict[str, set[_Answer]] = {}
    for function in functions:
        with contextlib.suppress(Exception):  # A check that needs the answer raises it again.
            if not _gives_again(function, loaded, answer := _answer(function, call)):
                given.setdefault(_fingerprint(function), set()).add(answer)
    return {key: next(iter(said)) for key, said in given.items() if len(said) == 1}


def _answer(function: Callable[[Call], Any], call: Call) -> _Answer:
    try:
        answer = function(call)
    except SHAPE_ERRORS as error:
        return f"{type(error).__name__}: {error}"
    return answer if isinstance(answer, int | float) else bool(answer)


def _gives_again(function: Callable[[Call], Any], loaded: Call, answer: _Answer) -> bool:
    try:
        again = _answer(function, loaded)
    except Exception:
        return False
    return again == answer or (isinstance(again, str) and isinstance(answer, str))


def _fingerprint(function: Any) -> str:
    """Stable across processes. It changes with the function's code, and with what that reads."""
    if isinstance(function, FunctionType):
        read = [part for part in _read_by(function, _DEEPEST) if part]
        return _checksum((*_code_of(function), read))
    if not isinstance(function, MethodType | functools.partial):
        function = function.__call__
    return _checksum(_described(function, set(), _DEEPEST))


def _checksum(parts: object) -> str:
    return f"{zlib.crc32(re.sub(r' at 0x[^>]*', '', ascii(parts)).encode()):08x}"


def _code_of(function: Any) -> tuple[object, ...]:
    if (code := getattr(function, "__code__", None)) is None:
        return ()
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    enclosed = [value for value in cells if isinstance(value, str | int | float | enum.Enum)]
    return code.co_code, code.co_names, code.co_consts, function.__defaults__, enclosed


def _read_by(function: FunctionType, depth: int) -> Iterator[object]:
    """Its globals, and the enclosed values and defaults that `_code_of` leaves out."""
    names = _names_in(function.__code__)
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    values = [value for value in cells if not isinstance(value, str | int | float)]
    values += (function.__globals__[name] for name in sorted(names & function.__globals__.keys()))
    values += (function.__kwdefaults__ or {}).values()
    return (_described(value, names, depth - 1) for value in values)


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(const) for const in code.co_consts if isinstance(const, CodeType))
    return set(code.co_names).union(*inner)


def _described(value: Any, names: set[str], depth: int) -> object:
    """What code that uses these names can see of a value. Empty if that is no data."""
    if value is None or depth <= 0 or isinstance(value, enum.Enum):
        return ()
    if isinstance(value, FunctionType):
        return *_code_of(value), *_read_by(value, depth)
    if isinstance(value, MethodType):
        code = getattr(value.__func__, "__code__", None)
        names = _names_in(code) if code else names
        value = [value.__func__, value.__self__]
    elif isinstance(value, functools.partial):
        value = [value.func, value.args, value.keywords]
    if isinstance(value, Mapping):
        return [(str(key), _described(item, names, depth - 1)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, list | tuple):
        return [_described(item, names, depth - 1) for item in value]
    if not hasattr(value, "__dict__"):
        return repr(value)
    used = (inspect.getattr_static(value, name, None) for name in sorted(names))
    return [part for item in used if (part := _described(item, names, depth - 1))]
