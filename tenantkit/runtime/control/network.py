"""Stopping activities' outside calls: to undeclared hosts, and to a region that is down."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence

from tenantkit.checks.steps import at_call
from tenantkit.model.fault import INJECTED
from tenantkit.model.outside import Destination, address_of
from tenantkit.model.trace import Call
from tenantkit.model.verdict import Finding
from tenantkit.runtime.observers.outside.records import destination_of
from tenantkit.runtime.state.outgoing import BACKGROUND, Outgoing
from tenantkit.runtime.state.scenario_state import ScenarioState

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


class Network:
    """Sees each call before it is made."""

    def __init__(self, state: ScenarioState, *, refuses_undeclared: bool) -> None:
        self.destinations: Sequence[Destination] = ()
        self.is_down: Callable[[Call, str], bool] | None = None
        """Whether the HTTP endpoint at a URL refuses this attempt."""
        self._linked: tuple[object, list[tuple[str, str]]] = (None, [])
        self._state = state
        self._refuses_undeclared = refuses_undeclared

    def __call__(self, outgoing: Outgoing) -> None:
        """Raise the library's own error for a call that may not be made."""
        call, outgoing.url = outgoing.origin.attempt.call, self._as_declared(outgoing.url)
        if outgoing.origin is BACKGROUND:
            return
        is_down = self.is_down if outgoing.kind == "http" else None
        if is_down and is_down(call, destination_of(outgoing)):
            raise outgoing.refusal(f"the endpoint is down {INJECTED}")
        for gate in outgoing.origin.attempt.gates:
            gate(outgoing)
        is_new = outgoing.operation == "connect" or outgoing.url.startswith("udp:")
        if is_new and address_of(outgoing.url) and self._refuses_undeclared:
            url = destination_of(outgoing)
            if not any(one.is_on(url) for one in self.destinations):
                message = f"{call.name} was refused a connection to {address_of(url)}"
                finding = Finding(
                    "outside/undeclared-host",
                    message,
                    places=(at_call("found", call),),
                    step=call.name,
                    tenant=call.tenant,
                )
                self._state.alarm.fail(finding)
                raise outgoing.refusal(f"{message}, which the adapter does not declare")

    def _as_declared(self, url: str) -> str:
        """The system gives a file's real path and a peer's address, where users may give names."""
        scheme, _, rest = url.partition("://")
        if scheme in ("file", "sqlite", "unix"):
            for real, declared in self._links():
                if rest == real or rest.startswith(f"{real}/"):
                    return f"{scheme}://{declared}{rest.removeprefix(real)}"
        host, _, port = rest.rpartition(":")
        if scheme in ("tcp", "udp") and host in _LOOPBACK:
            urls = (f"{scheme}://{name}:{port}" for name in (host, *_LOOPBACK))
            return next((u for u in urls if any(one.is_on(u) for one in self.destinations)), url)
        return url

    def _links(self) -> list[tuple[str, str]]:
        """The real and the declared path of each destination that is behind a symbolic link."""
        if self._linked[0] is not self.destinations:
            patterns = (one.pattern.partition(":///")[2] for one in self.destinations)
            paths = {re.sub(r"/[^/]*[*?[].*|/$", "", f"/{pattern}") for pattern in patterns} - {""}
            pairs = ((os.path.realpath(path), path) for path in paths)
            links = sorted((pair for pair in pairs if pair[0] not in paths), reverse=True)
            self._linked = self.destinations, links
        return self._linked[1]
