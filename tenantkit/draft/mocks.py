"""A test's mocks and patches, as a draft has to know them."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from unittest import mock

from tenantkit.draft.calls import Made
from tenantkit.draft.code import Code, Names, called, is_name, unknown


def mock_like(
    value: mock.NonCallableMock, name: str, names: Names, other: Callable[[object, str], Code]
) -> Code:
    """One that answers the calls which the test's own had. `other` writes what is no mock."""

    def write(one: object, wish: str, around: tuple[int, ...]) -> Code:
        if not isinstance(one, mock.NonCallableMock):
            return other(one, wish)
        if id(one) in around:
            return unknown(f"the mock for `{wish}`")
        named = [
            (key, write(part, wish if key == "return_value" else key, (*around, id(one))))
            for key, part in _parts_of(one).items()
        ]
        kind = "AsyncMock" if isinstance(one, mock.AsyncMock) else "MagicMock"
        return called(names.imported("unittest.mock", kind), named=named)

    return write(value, name, ())


def _parts_of(value: mock.NonCallableMock) -> dict[str, object]:
    parts = {key: item for key, item in vars(value).items() if _is_set_by_test(key)}
    for path in (call[0] for call in value.mock_calls):
        if not (first := re.split(r"[.(]", path)[0]):
            answer = "side_effect" if value.side_effect else "return_value"
            parts[answer] = getattr(value, answer)
        elif first in ("__enter__", "__aenter__") or not first.startswith("_"):
            parts[first] = getattr(value, first)
    return parts


def _is_set_by_test(attribute: str) -> bool:
    return is_name(attribute) and not attribute.startswith("_") and attribute != "method_calls"


def patched_names(calls: Sequence[Made]) -> Iterator[tuple[str, int]]:
    """The names that hold an object only while the test runs, each with that object's id."""
    for made in calls:
        if made.role == "patch":
            yield made.first.attribute, id(made.result)
        elif made.role == "statement":
            match made.result:
                case ast.Assign([ast.Attribute(ast.Name(owner), name)]):
                    yield name, id(inspect.getattr_static(made.arguments.get(owner), name, None))
        elif made.code.co_qualname == "MonkeyPatch.setattr":
            target, name, value = (made.arguments[key] for key in ("target", "name", "value"))
            if isinstance(target, str):
                name, value = target.rpartition(".")[2], name
            yield name, id(value)
