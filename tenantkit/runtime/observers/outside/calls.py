"""How a hook records a call: the library's work goes on unchanged, whatever befalls the record."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from tenantkit.model.outside import OutsideKind
from tenantkit.runtime.observers.origins import current_origin
from tenantkit.runtime.observers.patches import Hook, Hooks, Patches, Wrapped
from tenantkit.runtime.observers.protocol import Report
from tenantkit.runtime.observers.sql.execution import CONTROL
from tenantkit.runtime.observers.unowned import unowned_origin
from tenantkit.runtime.state.outgoing import BACKGROUND, Origin, Outgoing
from tenantkit.unpatched import asyncio, time

__tracebackhide__ = True

HOOKS: Hooks = {}
"""Filled by `hook`, as each library's file is imported."""
patches = Patches(HOOKS)
listeners: list[Report] = []
HTTP_CLIENTS = ("http.client", "requests", "httpx", "httpx2", "aiohttp")
"""The test's own use of these is heard too, since it may put objects in place or delete them."""
current: ContextVar[Call | None] = ContextVar("tenantkit_call", default=None)
"""The innermost hooked call that the running code is in."""
_UNNUMBERED = re.compile(rf"\s*({'|'.join(CONTROL)}|CONNECT|MESSAGE)\b", re.IGNORECASE)
_POLL_SECONDS = 0.002


class _Refused(Exception):
    """A scenario does not allow the call."""


class Call:
    """One call of a hooked function. A recorder reads it, and says what is to follow."""

    outgoing: Outgoing | None = None
    is_layer = False
    """Whether its record gives way to that of a library below, and stands for a mock."""
    covers = False
    """Whether what is sent meanwhile, on a socket or to a file, is accounted for."""
    succeeded: Callable[[Any], object] | None = None
    """Gets the result."""
    failed: Callable[[], object] | None = None
    refusal: Callable[[str], Exception] = ConnectionRefusedError
    """Makes the error that the library raises when it cannot connect."""
    loss: Callable[[str], Exception] | None = None
    """Makes the error that it raises when no answer comes. None if an answer cannot be lost."""
    first: Outgoing | None = None
    """The first that it sends."""
    answers: Outgoing | None = None
    """That whose answer is in when it returns. A recorder changes it if another function reads."""
    after_row: list[Callable[[], object]] | None = None
    """Set if the library takes its sets of parameters one by one. Each is run as it takes one."""
    is_awaited = False
    _fault = ""

    def __init__(self, library: str, origin: Origin, target: Any, args: Any, options: Any) -> None:
        self.library, self.origin, self.above = library, origin, current.get()
        self.target, self.args, self.options = target, args, options

    def argument(self, position: int, *names: str) -> Any:
        """An argument that may be given by position or by name. None if it is not given."""
        if position < len(self.args):
            return self.args[position]
        return next((self.options[name] for name in names if name in self.options), None)

    def replace(self, position: int, name: str, value: Any) -> None:
        """Pass on another value for an argument, if that one was given."""
        if position < len(self.args):
            self.args = (*self.args[:position], value, *self.args[position + 1 :])
        elif name in self.options:
            self.options = self.options | {name: value}

    def begin(
        self, kind: OutsideKind, url: str, operation: str = "", statement: str = ""
    ) -> Outgoing:
        """Report what is about to be sent. It raises if a scenario refuses that."""
        outgoing = self.outgoing = Outgoing(kind, url, operation, self.origin, _Refused)
        outgoing.statement = statement
        if layer := self.layer_above(kind):
            layer.is_superseded, outgoing.number = True, layer.number
        elif _is_numbered(outgoing):
            outgoing.number = next(self.origin.attempt.call_numbers)
        self.first, self.answers = self.first or outgoing, outgoing
        if self.library in patches.moved:
            mark_unread(outgoing, moved_hooks(self.library))
        self._report(outgoing)
        return outgoing

    def ask_to_connect(self, url: str) -> None:
        """Let a scenario refuse a connection, which is not recorded unless it does."""
        outgoing = Outgoing("connection", url, "connect", self.origin, _Refused)
        self._report(outgoing)
        outgoing.is_superseded = True

    def connecting(self, kind: OutsideKind, url: str) -> None:
        """For a library whose calls are read. Its connection is recorded only if it fails."""
        self.covers = True
        is_recorded = self.above and (self.above.covers or self.layer_above(kind))
        if not is_recorded:
            self.failed = lambda: self.begin(kind, url, "CONNECT")

    def layer_above(self, kind: OutsideKind) -> Outgoing | None:
        """The record that a layer over this library has made of the same call."""
        call = self.above
        while call and not call.is_layer:
            call = call.above
        return call.outgoing if call and call.outgoing and call.outgoing.kind == kind else None

    def _report(self, outgoing: Outgoing) -> None:
        try:
            # What belongs to no run goes to the newest scenario.
            for listener in listeners[:] if self.origin.attempt.call.run_id else listeners[-1:]:
                listener.call(outgoing)
        except _Refused as refused:
            error = self.refusal(str(refused))
            outgoing.error = type(error).__name__
            raise _Refused(error) from None

    def start(self, recorder: Recorder) -> None:
        """Run the recorder. Only a refusal comes out of it."""
        try:
            recorder(self)
        except _Refused as refused:
            raise refused.args[0] from None
        except Exception as error:
            self._fault = _fault(error)

    def end(self, result: Any = None, error: BaseException | None = None) -> None:
        """Note how it ended. An error's text is left out, since it may quote a URL."""
        try:
            if error is None and self.succeeded:
                self.succeeded(result)
            elif error is not None and self.failed:
                self.failed()
        except _Refused:
            pass
        except Exception as own:
            self._fault = _fault(own)
        # Arguments that the library rejects too have sent nothing.
        if self._fault and error is None and self.outgoing is None:
            with suppress(Exception):
                self.begin("connection", f"unknown://{self.library}", "send")
        if self.outgoing and self._fault:
            mark_unread(self.outgoing, self._fault)
        if self.outgoing and error is not None:
            self.outgoing.error = type(error).__name__
        # A task or a transport may hold on to this call, through its context.
        self.target = self.args = self.options = self.succeeded = self.failed = None

    def wait_before(self) -> Iterator[None]:
        """Yield until it is this call's turn."""
        first = self.first
        return first.turn.before(first) if first and first.turn and self._may_wait() else iter(())

    def wait_after(self) -> Iterator[None]:
        """Yield until it is the turn of the code after this call."""
        outgoing = self.answers
        if outgoing and outgoing.turn:
            outgoing.turn.answered(outgoing)
            if self._may_wait():
                return outgoing.turn.after(outgoing)
            if above := self._awaited_above():
                above.answers = outgoing
        return iter(())

    def lost_answer(self) -> Exception | None:
        """The error to raise in place of the answer, if a fault says so."""
        lose = self.answers and self.answers.lose_answer
        return self.loss(message) if self.loss and lose and (message := lose()) else None

    def _may_wait(self) -> bool:
        """Blocking the event loop, or a thread that serves it, would stop the others too."""
        return self.is_awaited or not (asyncio._get_running_loop() or self._awaited_above())

    def _awaited_above(self) -> Call | None:
        above = self.above
        while above and not above.is_awaited:
            above = above.above
        return above


def _is_numbered(outgoing: Outgoing) -> bool:
    """What a pool or a buffer may or may not need would shift the numbers from run to run."""
    if outgoing.kind in ("file", "connection"):
        return outgoing.operation in ("write", "append")
    return not _UNNUMBERED.match(outgoing.statement or outgoing.operation)


Recorder = Callable[[Call], object]


def observed_origin(library: str = "") -> Origin | None:
    """Whose a call made now is, if a scenario observes it."""
    if not (newest := listeners[-1:]):
        return None
    origin = current_origin()
    # A helper that an earlier scenario's activity started is background work by now.
    if origin and (origin.helper is None or any(one.has(origin) for one in listeners)):
        return origin
    # With no canary, as in a watched test, nothing shows whose data a call holds.
    if not newest[0].state.canaries.of:
        return None
    origin = unowned_origin([report.state.alarm.owner for report in listeners])
    return origin if origin is BACKGROUND or library in HTTP_CLIENTS else None


def hook(
    library: str,
    recorders: Mapping[str, Recorder] | None = None,
    *,
    awaited: Mapping[str, Recorder] | None = None,
) -> None:
    """Have these functions of a module recorded. Those that are `awaited` return a coroutine."""
    hooks = HOOKS.setdefault(library, {})
    hooks |= {name: around(library, one) for name, one in (recorders or {}).items()}
    hooks |= {name: _around_async(library, one) for name, one in (awaited or {}).items()}


def around(library: str, recorder: Recorder) -> Hook:
    """The hook that runs a recorder for each call of an activity's."""

    def observe(wrapped: Wrapped, target: Any, args: Any, options: Any) -> Any:
        origin = observed_origin(library)
        if origin is None:
            return wrapped(*args, **options)
        call = Call(library, origin, target, args, options)
        call.start(recorder)
        token = current.set(call)
        try:
            for _ in call.wait_before():
                time.sleep(_POLL_SECONDS)
            result = wrapped(*call.args, **call.options)
        except BaseException as error:
            call.end(error=error)
            call.wait_after()
            raise
        finally:
            current.reset(token)
        call.end(result)
        for _ in call.wait_after():
            time.sleep(_POLL_SECONDS)
        if lost := call.lost_answer():
            if hasattr(result, "headers"):  # A response has its connection until it is closed.
                result.close()
            raise lost
        return result

    return observe


def _around_async(library: str, recorder: Recorder) -> Hook:
    def observe(wrapped: Wrapped, target: Any, args: Any, options: Any) -> Any:
        if observed_origin(library) is None:
            return wrapped(*args, **options)
        return awaiting(library, recorder, wrapped, target, args, options)

    return observe


async def awaiting(
    library: str, recorder: Recorder, wrapped: Wrapped, target: Any, args: Any, options: Any
) -> Any:
    """Await a call and record it, as whoever awaits it."""
    origin = observed_origin(library)
    if origin is None:
        return await wrapped(*args, **options)
    call = Call(library, origin, target, args, options)
    call.is_awaited = True
    call.start(recorder)
    try:
        for _ in call.wait_before():
            await asyncio.sleep(_POLL_SECONDS)
        with inside(call):
            result = await wrapped(*call.args, **call.options)
    except BaseException as error:
        call.end(error=error)
        call.wait_after()
        raise
    call.end(result)
    for _ in call.wait_after():
        await asyncio.sleep(_POLL_SECONDS)
    if lost := call.lost_answer():
        if hasattr(result, "aclose"):
            await result.aclose()
        raise lost
    return result


@contextmanager
def inside(call: Call | None) -> Iterator[None]:
    """Run code as a part of this call, or of none."""
    token = current.set(call)
    try:
        yield
    finally:
        with suppress(ValueError):  # A coroutine that is collected ends in another context.
            current.reset(token)


def cover(call: Call) -> None:
    """The recorder for a library's housekeeping, which sends nothing of the caller's."""
    call.covers = True


def if_moved(kind: OutsideKind, url_of: Callable[[Any], str]) -> Recorder:
    """For a public way into a library that has no Python socket below it to show its traffic."""

    def record(call: Call) -> None:
        if call.library in patches.moved:
            call.begin(kind, url_of(call.target))

    return record


def feed(outgoing: Outgoing, data: Any, *, is_row: bool = False) -> None:
    """Record data from within the library's own work, where no error of ours may come out."""
    try:
        (outgoing.add_row if is_row else outgoing.add)(data)
    except Exception as error:
        mark_unread(outgoing, _fault(error))


def mark_unread(outgoing: Outgoing, because: str) -> None:
    """Note that some of what was sent was not searched."""
    outgoing.is_read, outgoing.unread_because = False, outgoing.unread_because or because


def moved_hooks(*libraries: str) -> str:
    """Why these libraries, or any, cannot be read. Empty if every hook is in place."""
    names = ", ".join(patches.moved[library] for library in libraries or list(patches.moved))
    return names and f"tenantkit hooks {names}, which the installed version does not have"


def _fault(error: Exception) -> str:
    return f"recording it failed with {type(error).__name__}"


def host_and_port(host: object, port: object) -> str:
    """As they stand in a URL."""
    name = host.decode() if isinstance(host, bytes) else str(host)
    name = f"[{name}]" if ":" in name else name
    return f"{name}:{port}" if port else name
