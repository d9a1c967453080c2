"""Where a platform keeps the tenant's id."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tenantkit.model.answers import SHAPE_ERRORS
from tenantkit.model.errors import UsageError
from tenantkit.model.history import Value

_FORMS = (
    "header:NAME, input:POSITION.FIELD, memo:NAME, search-attribute:NAME, "
    "workflow-id:REGEX, namespace or column:NAME"
)
PAYLOAD_ROLES = ("header", "input", "memo", "search-attribute")


@dataclass(frozen=True, kw_only=True)
class Envelope:
    """The arguments, headers and ids sent with a workflow, activity, signal or update."""

    name: str = ""
    values: Sequence[Value] = ()
    workflow_id: str = ""
    namespace: str = ""

    @property
    def args(self) -> list[Any]:
        """The decoded arguments."""
        return [value.data for value in self.values if value.role == "input"]

    @property
    def headers(self) -> dict[str, Any]:
        """The decoded headers."""
        return {value.key: value.data for value in self.values if value.role == "header"}


@dataclass(frozen=True)
class Locator:
    """One place to look for a tenant id."""

    label: str
    find: Callable[[Envelope], object]
    role: str = ""
    """That of the payloads that it reads, if it is written as one of those."""
    names_a_field: bool = False
    """A named field holds a tenant id or nothing. A bare argument or an id may hold anything."""

    @staticmethod
    def parse(spec: str | Callable[[Envelope], object]) -> Locator:
        """Build a locator from a form such as `input:0.tenant_id`, or from a function."""
        if callable(spec):
            return Locator(getattr(spec, "__name__", repr(spec)), _tolerant(spec))
        kind, _, rest = spec.partition(":") if isinstance(spec, str) else ("", "", "")
        if spec == "namespace":
            return Locator(spec, lambda envelope: envelope.namespace or None)
        if kind == "column" and rest.strip():  # It is in stored rows, and in no envelope.
            return Locator(spec, lambda envelope: None)
        if kind == "workflow-id" and rest:
            return Locator(spec, _in_workflow_id(rest))
        if kind == "input" and not re.fullmatch(r"(\d+|\*)(\..+)?", rest):
            raise UsageError(
                f"tenant locator {spec!r} must begin with the argument's position or *, "
                "as in input:0.tenant_id"
            )
        if kind in PAYLOAD_ROLES and rest:
            names_a_field = kind != "input" or "." in rest
            return Locator(spec, _in_payload(kind, rest), kind, names_a_field)
        raise UsageError(f"tenant locator {spec!r} is not recognised; use one of {_FORMS}")


def column_of(spec: object) -> str | None:
    """The NAME of a `column:NAME`. None for any other locator."""
    is_column = isinstance(spec, str) and spec.startswith("column:")
    return str(spec).removeprefix("column:").strip() if is_column else None


def _tolerant(find: Callable[[Envelope], object]) -> Callable[[Envelope], object]:
    """Treat a shape error as "not found": most steps lack the fields that it reads."""

    def tolerant(envelope: Envelope) -> object:
        try:
            return find(envelope)
        except SHAPE_ERRORS:
            return None

    return tolerant


def _in_workflow_id(pattern: str) -> Callable[[Envelope], object]:
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise UsageError(
            f"tenant locator 'workflow-id:{pattern}' is not a valid regex: {error}"
        ) from None

    def find(envelope: Envelope) -> object:
        match = regex.search(envelope.workflow_id) if envelope.workflow_id else None
        if match is None:
            return None
        return match["tenant" if "tenant" in regex.groupindex else min(regex.groups, 1)]

    return find


def _in_payload(role: str, address: str) -> Callable[[Envelope], object]:
    def find(envelope: Envelope) -> object:
        for value in envelope.values:
            key = "*" if address.startswith("*") else value.key
            # Header names may hold dots themselves, so the key is matched as a prefix.
            if value.role == role and f"{address}.".startswith(f"{key}."):
                found = _follow(value.data, address[len(key) + 1 :])
                if found is not None:
                    return found
        return None

    return find


def _follow(data: Any, path: str) -> object:
    for part in path.split(".") if path else ():
        if isinstance(data, dict):
            data = data.get(part)
        elif isinstance(data, list) and part.isdigit() and int(part) < len(data):
            data = data[int(part)]
        else:
            return None
    # Keyword search attributes arrive as lists of one.
    if isinstance(data, list) and len(data) == 1:
        data = data[0]
    is_id = isinstance(data, str | int) and not isinstance(data, bool) and data != ""
    return data if is_id else None
