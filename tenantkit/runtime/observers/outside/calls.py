"""What each library's hook uses to tell the running scenarios of a call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tenantkit.model.outside import OutsideKind
from tenantkit.runtime.observers.origins import current_origin
from tenantkit.runtime.observers.protocol import Report
from tenantkit.runtime.state.outgoing import Outgoing

Wrapped = Callable[..., Any]
Hook = Callable[[Wrapped, Any, tuple[Any, ...], dict[str, Any]], Any]
"""Stands around a function, and gets it, its object, and its arguments."""
Hooks = dict[str, dict[str, Hook]]
"""By module, and then by the function's name in it."""

listeners: list[Report] = []
_above: ContextVar[Outgoing | None] = ContextVar("tenantkit_call_above", default=None)


def is_observed() -> bool:
    """Whether a call made now is an activity's, in a scenario that observes."""
    return bool(listeners) and current_origin() is not None


def begin(
    kind: OutsideKind,
    url: str,
    operation: str = "",
    refusal: Callable[[str], Exception] = ConnectionRefusedError,
    *,
    is_exact: bool = True,
) -> Outgoing:
    """Report a call, once `is_observed` has said yes. It raises if a scenario refuses the call."""
    origin = current_origin()
    assert origin is not None
    outgoing = Outgoing(kind, url, operation, origin, refusal)
    if is_exact and (above := _above.get()) and above.kind == kind:
        above.is_superseded = True
    with watching(outgoing):
        for listener in list(listeners):
            listener.call(outgoing)
    return outgoing


@contextmanager
def watching(outgoing: Outgoing) -> Iterator[None]:
    """Note the error that a call ends with. Its text is left out, since it may quote a URL."""
    try:
        yield
    except BaseException as error:
        outgoing.error = type(error).__name__
        raise


@contextmanager
def unless_seen_below(outgoing: Outgoing) -> Iterator[None]:
    """For a layer over other libraries: its record stands where a mock or a driver has no hook."""
    token = _above.set(outgoing)
    try:
        with watching(outgoing):
            yield
    finally:
        _above.reset(token)


def argument(args: tuple[Any, ...], options: dict[str, Any], position: int, *names: str) -> Any:
    """An argument that may be given by position or by name. None if it is not given."""
    if position < len(args):
        return args[position]
    return next((options[name] for name in names if name in options), None)


def host_and_port(host: object, port: object) -> str:
    """As they stand in a URL."""
    name = host.decode() if isinstance(host, bytes) else str(host)
    return (f"[{name}]" if ":" in name else name) + f":{port}" * bool(port)
