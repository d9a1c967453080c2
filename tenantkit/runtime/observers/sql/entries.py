"""What a statement read, wrote and deleted, worked out once its scenario is over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from sqlglot import exp

from tenantkit.model.stored import Entry
from tenantkit.runtime.observers.sql.examiner import Examiner
from tenantkit.runtime.observers.sql.execution import Execution, Row
from tenantkit.runtime.observers.sql.parsing import Statement, statements_of, target_of
from tenantkit.runtime.state.outgoing import Outgoing


def fill_in(outgoing: Outgoing, examiner: Examiner, *, may_ask: bool) -> None:
    """`may_ask` allows a look at the catalogue, for an INSERT that names no columns."""
    execution: Execution = outgoing.source
    statements = statements_of(outgoing)
    if not statements or outgoing.error:
        return
    last = statements[-1]
    outgoing.read = list(_read(last, execution))
    count = len(execution.results) if outgoing.rows is None else max(outgoing.rows, 0)
    if count >= execution.least_changed:
        deletes = last.operation[0].startswith(("DELETE", "TRUNCATE"))
        setattr(outgoing, "deleted" if deletes else "changed", execution.targets)
    if outgoing.rows != 0:
        outgoing.written = [
            entry
            for statement in statements
            for entry in _inserted(statement, outgoing, examiner, may_ask=may_ask)
        ]


def _collection(statement: Statement, table: Any, execution: Execution) -> str:
    schema, name = statement.address_of(table)
    as_written = name if schema in ("", "main", "public") else f"{schema}.{name}"
    return execution.collections.get((schema, name), as_written)


def _inserted(
    statement: Statement, outgoing: Outgoing, examiner: Examiner, *, may_ask: bool
) -> Iterator[Entry]:
    insert = statement.insert
    if not insert or not (node := target_of(insert)):
        return
    collection, columns = _collection(statement, node, outgoing.source), list[str]()
    with examiner.asking(outgoing.source) as query:
        address = statement.address_of(node)
        if may_ask and (table := examiner.table(outgoing.source, query, *address)):
            collection, columns = table.collection, list(table.columns)
    for given in outgoing.parameters or [()]:
        yield from (Entry(collection, None, r) for r in statement.inserted(given, columns) if r)


def _read(statement: Statement, execution: Execution) -> Iterator[Entry]:
    layouts: dict[tuple[str, ...], list[tuple[str, dict[str, int]]]] = {}
    for names, row in execution.results:
        if (key := tuple(names)) not in layouts:
            layouts[key] = _layout(statement, names, execution)
        for collection, positions in layouts[key]:
            data = {name: row[position] for name, position in positions.items()}
            yield Entry(collection, None, data, tenant=_owner(execution, collection, row))


def _owner(execution: Execution, collection: str, row: Row) -> object:
    """The one tenant that has a row like this, of all that the statement could have returned."""
    for table, owners in execution.owners.items():
        found = owners.get(tuple(map(str, row)), set())
        if collection in (table, "") and len(found) == 1:
            return next(iter(found))
    return None


def _layout(
    statement: Statement, names: Sequence[str], execution: Execution
) -> list[tuple[str, dict[str, int]]]:
    """A joined row is a row of each table. An ORM's labels give way to the columns' own names."""
    tables = {
        t.alias_or_name.lower(): _collection(statement, t, execution) for t in statement.tables
    }
    only = next(iter(tables.values())) if len({*tables.values()}) == 1 else ""
    outputs = statement.tree.expressions if isinstance(statement.tree, exp.Select) else []
    is_listed = len(outputs) == len(names) and not any(one.is_star for one in outputs)
    parts: dict[tuple[str, int], dict[str, int]] = {}
    for position, name in enumerate(names):
        source = outputs[position].unalias() if is_listed else None
        alias, own = (source.table, source.name) if isinstance(source, exp.Column) else ("", name)
        own = own.lower() if statement.dialect == "sqlite" else own
        repeats = sum(own in part for (of, _), part in parts.items() if of == alias.lower())
        parts.setdefault((alias.lower(), repeats), {})[own] = position
    return [(tables.get(alias, only), positions) for (alias, _), positions in parts.items()]
