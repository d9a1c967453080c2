"""Working out which files and objects the calls read and wrote, once their data is whole."""

from __future__ import annotations

from tenantkit.model.ownership import Ownership
from tenantkit.runtime.observers.outside.executions import describe_statement
from tenantkit.runtime.observers.stores.contents import with_records
from tenantkit.runtime.observers.stores.files import Files
from tenantkit.runtime.observers.stores.objects import Objects
from tenantkit.runtime.state.scenario_state import ScenarioState


def describe_calls(state: ScenarioState, ownership: Ownership) -> None:
    """Fill in the entries of the calls whose hooks only collect bytes."""
    files, objects = Files(state), Objects(list(state.recorder.outgoing.requests), ownership)
    for call in list(state.recorder.outgoing):
        if call.kind == "file":
            files.describe(call, ownership)
        elif call.kind == "sql":
            describe_statement(call, state)
        elif call.kind == "http":
            objects.describe(call)
        elif call.kind == "redis":
            call.read = [one for entry in call.read for one in with_records(entry, ownership)]
