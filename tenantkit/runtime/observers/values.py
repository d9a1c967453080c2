"""Live Python values as the plain data of a trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from temporalio.converter import PayloadConverter

from tenantkit.histories.payloads import Decoder
from tenantkit.histories.plain import plain
from tenantkit.model.history import Role, Value


def argument_values(
    args: Sequence[Any], converter: PayloadConverter, decoder: Decoder, *, role: Role = "input"
) -> list[Value]:
    """Values in the form that they take on the wire, so that one locator fits both."""
    try:
        payloads = converter.to_payloads(args) if args else []
    except Exception:
        return [Value(role, str(i), plain(arg)) for i, arg in enumerate(args)]
    return [decoder.unencrypted(role, str(i), payload) for i, payload in enumerate(payloads)]


def failure_values(error: BaseException | None) -> list[Value]:
    """The text and details of an error and its causes."""
    values: list[Value] = []
    while error is not None and len(values) < 100:
        values.append(Value("failure", "message", str(error)))
        details = getattr(error, "details", None)
        if isinstance(details, list | tuple):
            values += [Value("failure", str(i), plain(item, str)) for i, item in enumerate(details)]
        error = error.__cause__
    return values
