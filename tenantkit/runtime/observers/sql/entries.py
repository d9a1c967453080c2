"""What a statement read, wrote and deleted, worked out once its scenario is over."""

from __future__ import annotations

from collections import Counter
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
    # A script gives no count, and nor does SQLite for a statement that begins with WITH.
    is_uncounted = outgoing.rows in (None, -1) and last.tree and not last.tree.args.get("returning")
    if count >= execution.least_changed or (is_uncounted and not last.insert):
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
    kind = outgoing.source.kind_of(collection)
    for given in outgoing.parameters or [()]:
        yield from (kind(collection, None, r) for r in statement.inserted(given, columns) if r)


def _read(statement: Statement, execution: Execution) -> Iterator[Entry]:
    layouts: dict[tuple[str, ...], list[tuple[str, dict[str, int]]]] = {}
    texts = [tuple(map(str, row)) if execution.owners else () for _, row in execution.results]
    counts, seen = Counter(texts), Counter[Row]()
    for (names, row), text in zip(execution.results, texts, strict=True):
        if (key := tuple(names)) not in layouts:
            layouts[key] = _layout(statement, names, execution)
        for collection, positions in layouts[key]:
            data = {name: row[position] for name, position in positions.items()}
            owners = _owners(execution, collection, text, counts[text])
            owner = owners[seen[text] % len(owners)]
            yield execution.kind_of(collection)(collection, None, data, tenant=owner)
        seen[text] += 1


def _owners(execution: Execution, collection: str, text: Row, count: int) -> Sequence[object]:
    """Whose the rows with this text are, if only one tenant has such a row or all came back."""
    for table, owners in execution.owners.items():
        found = owners.get(text, [])
        if collection in (table, "") and found and (len(found) == count or len({*found}) == 1):
            return found
    return [None]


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
