"""Following a statement through its driver's call. sqlglot is imported only once it is needed."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tenantkit.runtime.observers.origins import unobserved
from tenantkit.runtime.observers.outside.calls import Call, listeners
from tenantkit.runtime.observers.sql.execution import Execution
from tenantkit.runtime.observers.sql.sessions import MAY_SET, Session
from tenantkit.runtime.observers.stores.databases import Database
from tenantkit.runtime.observers.stores.postgres import Postgres
from tenantkit.runtime.state.outgoing import Outgoing
from tenantkit.runtime.state.scenario_state import ScenarioState

if TYPE_CHECKING:
    from tenantkit.runtime.observers.sql.examiner import Examiner

_examiners: weakref.WeakKeyDictionary[ScenarioState, Examiner] = weakref.WeakKeyDictionary()


def _examiner_of(state: ScenarioState) -> Examiner:
    from tenantkit.runtime.observers.sql.examiner import Examiner

    if state not in _examiners:
        _examiners[state] = Examiner(state.policy)
    return _examiners[state]


def describe_statement(outgoing: Outgoing, state: ScenarioState) -> None:
    """Fill in the rows that it read, wrote and deleted."""
    if isinstance(outgoing.source, Execution) and not outgoing.is_superseded:
        with unobserved():
            from tenantkit.runtime.observers.sql.entries import fill_in

            fill_in(outgoing, _examiner_of(state), may_ask=bool(state.recorder.listings))


def follow(call: Call, database: Database, *, in_transaction: bool) -> Execution:
    """Call it once the statement and its parameters are recorded, and before they are sent."""
    outgoing = call.outgoing
    assert outgoing is not None
    execution = outgoing.source = Execution(database)
    _examine_when_known(call, outgoing, in_transaction=in_transaction)
    return execution


def follow_in(
    call: Call, database: Postgres, session: Session, is_idle: Callable[[], bool]
) -> Execution:
    """As `follow`, on a connection that has settings."""
    outgoing, then = call.outgoing, call.succeeded
    assert outgoing is not None
    if is_idle():
        session.found_idle()
    known = ((name, one.value) for name, one in session.in_force().items())
    settings = tuple(pair for pair in known if pair[1] and isinstance(pair[1], str))
    execution = outgoing.source = Execution(replace(database, settings=settings), session)

    def succeeded(result: Any) -> None:
        if session.in_force() or MAY_SET.search(outgoing.statement):
            with unobserved():
                from tenantkit.runtime.observers.sql.examiner import assignments_by

                for text, calls in assignments_by(outgoing):
                    execution.assigned += session.ran(text, calls, outgoing.origin.attempt)
        if is_idle():
            session.end(commits=True)
        if then:
            then(result)

    call.succeeded = succeeded
    _examine_when_known(call, outgoing, in_transaction=not is_idle())
    return execution


def _examine_when_known(call: Call, outgoing: Outgoing, *, in_transaction: bool) -> None:
    """A generator cannot be read ahead, since it may depend on what its earlier rows did."""

    def examine_row() -> None:
        with suppress(Exception):  # It runs within the library's own work.
            _examine(outgoing, in_transaction=in_transaction)

    if call.after_row is None:
        _examine(outgoing, in_transaction=in_transaction)
    else:
        call.after_row.append(examine_row)


def _examine(outgoing: Outgoing, *, in_transaction: bool) -> None:
    tenant, run_id = outgoing.origin.tenant, outgoing.origin.attempt.call.run_id
    for state in [listener.state for listener in listeners]:
        is_asked = state.recorder.outgoing.are_examined or state.policy.tenant_columns
        if tenant and is_asked and run_id in state.runs.by_id:
            with unobserved():
                _examiner_of(state).examine(outgoing, tenant, in_transaction=in_transaction)
