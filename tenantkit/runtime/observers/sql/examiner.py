"""Asking a database, just before a statement runs, whose rows the statement will meet."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from sqlglot import exp

from tenantkit.model.ownership import Ownership
from tenantkit.model.policy import Policy
from tenantkit.model.stored import MOST_ITEMS
from tenantkit.runtime.observers.sql import parsing, probes, scoping
from tenantkit.runtime.observers.sql.execution import Execution
from tenantkit.runtime.observers.sql.parsing import Statement, statements_of
from tenantkit.runtime.observers.sql.scoping import Lineage, Use
from tenantkit.runtime.observers.sql.sessions import Assignment
from tenantkit.runtime.observers.stores.databases import Query, Table
from tenantkit.runtime.state.outgoing import UNKNOWN, Outgoing

_MOST_PROBES = 20
"""For one statement that is run with many sets of parameters."""
_MOST_HOPS = 2
"""Of foreign keys, from a table to the one with the tenant column."""
_SETTING_READ = re.compile(r"current_setting\('([^']+)'")


def assignments_by(outgoing: Outgoing) -> Iterator[tuple[str, list[Assignment]]]:
    """The text of each statement, with its values written out, and its calls of `set_config`."""
    given = next(iter(outgoing.parameters), ())
    for statement in statements_of(outgoing):
        calls = []
        for function in statement.tree.find_all(exp.Anonymous) if statement.tree else ():
            if function.name.lower() == "set_config" and len(function.expressions) == 3:
                name, value, is_local = (statement.value_of(e, given) for e in function.expressions)
                value = value if value is UNKNOWN else "" if value is None else str(value)
                is_local = str(is_local).lower() not in ("false", "f", "0")
                calls.append(Assignment(str(name).lower(), value, is_local))
        yield statement.filled(given), calls


class Examiner:
    """Examines one scenario's statements. It connects only if it has something to ask."""

    def __init__(self, policy: Policy) -> None:
        self.ownership = Ownership(policy)
        self._has_columns = bool(policy.tenant_columns)
        self._tables: dict[object, Table] = {}
        self._written: set[tuple[int, str]] = set()

    @contextlib.contextmanager
    def asking(self, execution: Execution) -> Iterator[Query]:
        """Whatever goes wrong is a gap in this execution."""
        with contextlib.ExitStack() as stack:
            opened: list[Query] = []

            def query(text: str) -> list[tuple[Any, ...]]:
                if not opened:
                    opened.append(stack.enter_context(execution.database.connected(waits=False)))
                return opened[0](text)

            try:
                yield query
            except Exception as error:
                execution.gap = f"a query of tenantkit's own failed with {type(error).__name__}"

    def table(self, execution: Execution, query: Query, schema: str, name: str) -> Table | None:
        """A table that is not there yet is looked for again next time."""
        key = execution.database, schema, name
        if key not in self._tables and (table := execution.database.describe(query, schema, name)):
            self._tables[key] = table
        return self._tables.get(key)

    def examine(self, outgoing: Outgoing, tenant: str, *, in_transaction: bool) -> None:
        """Fill in the call's `Execution`, for the sets of parameters that are new."""
        execution: Execution = outgoing.source
        new = (outgoing.parameters or [()])[execution.examined : _MOST_PROBES]
        if not new:
            return
        execution.examined += len(new)
        statements, attempt = statements_of(outgoing), outgoing.origin.attempt
        with self.asking(execution) as query:
            for statement in statements:
                uses = list(self._uses(statement, execution, query))
                tables = {use.table.collection: use.table for use in uses}.values()
                if self._has_columns:
                    execution.columns += [f"{t.name}.{c}" for t in tables for c in t.columns]
                execution.unscoped += [
                    use.table.collection
                    for use in scoping.unscoped(uses)
                    if self._basis(use.table, str(use.tenant_column)) == "column"
                ]
                if len(statements) > 1:  # An earlier one may change what this one meets.
                    continue
                execution.relies_on += self._relied_on(execution, uses, attempt)
                for use in uses:
                    written = id(attempt), use.table.collection
                    # Our connection does not see what this transaction has written.
                    is_unseen = in_transaction and written in self._written
                    # A table that is joined to its parent is judged by the parent's condition.
                    beside = (one for one in uses if one.query is use.query and one.tenant_column)
                    named_by = [use] if use.tenant_column else list(beside)
                    if use.lineage and use.table.policies is None:
                        sets = self._not_for(tenant, statement, named_by, new)
                        _probe(statement, use, sets, execution, query, is_unseen=is_unseen)
                    if isinstance(use.query, parsing.CHANGES):
                        self._written.add(written)

    def _basis(self, table: Table, column: str) -> str:
        return self.ownership.basis_of(column, table.name)

    def _tenant_column(self, table: Table | None) -> str | None:
        found = [(self._basis(table, name), name) for name in table.columns] if table else []
        return min((one for one in found if one[0]), default=("", None))[1]

    def _uses(self, statement: Statement, execution: Execution, query: Query) -> Iterator[Use]:
        for node in statement.tables:
            if table := self.table(execution, query, *statement.address_of(node)):
                execution.collections[statement.address_of(node)] = table.collection
                parents = [
                    list(one.columns)
                    for one in table.references
                    if self._tenant_column(self.table(execution, query, *one.parent))
                ]
                lineage = self._lineage(table, execution, query, _MOST_HOPS)
                if not lineage and not table.references:
                    execution.documents.add(table.collection)
                if lineage and lineage.hops:
                    above = (self.table(execution, query, *hop.parent) for hop in lineage.hops)
                    execution.parents[table.collection] = [one.collection for one in above if one]
                yield Use(node, table, self._tenant_column(table), parents, lineage)

    def _lineage(
        self, table: Table, execution: Execution, query: Query, hops: int
    ) -> Lineage | None:
        """A row with no tenant column is its parent's. One with two parents may link tenants."""
        if column := self._tenant_column(table):
            return Lineage(column)
        found = []
        for one in table.references if hops else ():
            parent = self.table(execution, query, *one.parent)
            if parent and parent.collection != table.collection:
                targets = one.targets or next(iter(parent.keys), ())
                above = self._lineage(parent, execution, query, hops - 1)
                if above and len(targets) == len(one.columns):
                    hop = one._replace(targets=targets)
                    found.append(Lineage(above.column, (hop, *above.hops)))
        return found[0] if len(found) == 1 else None

    def _relied_on(
        self, execution: Execution, uses: Sequence[Use], attempt: object
    ) -> Iterator[tuple[str, str | None]]:
        """The settings that choose its rows, and that its own attempt has not made."""
        in_force = execution.session.in_force() if execution.session else {}
        ever = execution.session.ever.values() if execution.session else ()
        policies = " ".join(use.table.policies or "" for use in uses).lower().strip()
        names = set(_SETTING_READ.findall(policies))
        if "current_user" in policies:
            names.add("role")
        elif policies and not names:  # They call a function, which may read any setting.
            names = {name for name in in_force if "." in name} or {""}
        if any(self.ownership.of_key(use.table.schema) for use in uses if not use.node.db):
            names.add("search_path")
        has_set_none = all(one.by is not attempt for one in in_force.values())
        for name in sorted(names):
            if (one := in_force.get(name)) is None:
                yield from [(name, None)] if has_set_none else ()
            elif one.by is not attempt and (named := one.tenant(self.ownership)):
                yield name, named
                # On a connection that serves several tenants, the right value is there by luck.
                if {a.tenant(self.ownership) for a in ever if a.name == name} - {None, named}:
                    yield name, None

    def _not_for(
        self, tenant: str, statement: Statement, uses: Sequence[Use], sets: Iterable[Any]
    ) -> Iterator[Any]:
        """The sets of parameters with which the statement does not name this tenant."""
        for given in sets:
            asked = (one for u in uses for one in scoping.tenants_asked_for(statement, u, given))
            if tenant not in map(self.ownership.named, asked):
                yield given


def _probe(
    statement: Statement,
    use: Use,
    sets: Iterable[Any],
    execution: Execution,
    query: Query,
    *,
    is_unseen: bool,
) -> None:
    is_target = isinstance(use.query, parsing.CHANGES) and (
        isinstance(use.query, exp.TruncateTable) or parsing.target_of(use.query) is use.node
    )
    # Rows that we cannot see matter only if they may have come back in place of those that we can.
    is_unsure = is_unseen and statement.tree.find(exp.Order, exp.Limit, exp.Fetch)
    for given in sets:
        if is_target and (text := probes.targets_query(statement, use, given)):
            rows = query(text)
            for *values, owner in rows:
                entry = use.table.entry(dict(zip(use.table.columns, values, strict=True)))
                execution.targets += [entry if use.tenant_column else replace(entry, tenant=owner)]
            execution.least_changed += _least_changed(statement, use, given, len(rows))
        elif not is_unsure and (text := probes.owners_query(statement, use, given)):
            found = query(text)
            owners = execution.owners.setdefault(use.table.collection, {})
            for *values, owner in found if len(found) < MOST_ITEMS else ():
                owners.setdefault(tuple(map(str, values)), []).append(owner)


def _least_changed(statement: Statement, use: Use, given: Any, found: int) -> int:
    """An upsert's own WHERE may spare the row that it meets. A TRUNCATE gives no count."""
    if isinstance(use.query, exp.Insert):
        return len(list(statement.inserted(given)))
    return 0 if isinstance(use.query, exp.TruncateTable) else found
