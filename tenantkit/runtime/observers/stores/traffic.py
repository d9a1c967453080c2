"""Working out which files and objects the calls read and wrote, once their data is whole."""

from __future__ import annotations

from tenantkit.model.ownership import Ownership
from tenantkit.runtime.observers.outside.executions import describe_statement
from tenantkit.runtime.observers.stores.files import Files
from tenantkit.runtime.state.scenario_state import ScenarioState


def describe_calls(state: ScenarioState, ownership: Ownership) -> None:
    """Fill in the entries of the calls whose hooks only collect bytes."""
    files = Files(state)
    for call in list(state.recorder.outgoing):
        if call.kind == "file":
            files.describe(call, ownership)
        elif call.kind == "sql":
            describe_statement(call, state)
