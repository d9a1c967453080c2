"""Stopping activities' outside calls: to undeclared hosts, and to a region that is down."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenantkit.model.fault import INJECTED
from tenantkit.model.outside import Destination, address_of
from tenantkit.model.trace import Call
from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.observers.outside.records import destination_of
from tenantkit.runtime.state.outgoing import Outgoing
from tenantkit.runtime.state.scenario_state import ScenarioState


class Network:
    """Sees each call before it is made."""

    def __init__(self, state: ScenarioState, *, refuses_undeclared: bool) -> None:
        self.destinations: Sequence[Destination] = ()
        self.is_down: Callable[[Call, str], bool] | None = None
        """Whether the HTTP endpoint at a URL refuses this attempt."""
        self._state = state
        self._refuses_undeclared = refuses_undeclared

    def __call__(self, outgoing: Outgoing) -> None:
        """Raise the library's own error for a call that may not be made."""
        call = outgoing.origin.attempt.call
        is_down = self.is_down if outgoing.kind == "http" else None
        if is_down and is_down(call, destination_of(outgoing)):
            raise outgoing.refusal(f"the endpoint is down {INJECTED}")
        if outgoing.kind == "connection" and self._refuses_undeclared:
            url = destination_of(outgoing)
            if not any(one.is_on(url) for one in self.destinations):
                message = f"{call.name} was refused a connection to {address_of(url)}"
                finding = Finding(
                    "outside/undeclared-host",
                    message,
                    places=(Place("found", call.workflow_id, call.run_id, None, call.name),),
                    likely="stub the step, point it at a local server, or declare the Destination",
                    step=call.name,
                    tenant=call.tenant,
                )
                self._state.alarm.fail(finding)
                raise outgoing.refusal(f"{message}, which the adapter does not declare")
