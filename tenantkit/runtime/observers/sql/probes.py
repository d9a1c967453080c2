"""Queries of our own that show whose rows a statement is about to read or change."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sqlglot import exp

from tenantkit.model.stored import MOST_ITEMS
from tenantkit.runtime.observers.sql.parsing import Node, Statement, literal, with_values
from tenantkit.runtime.observers.sql.scoping import Use

_SUMMARIES = (exp.AggFunc, exp.Window, exp.Group)


def owners_query(statement: Statement, use: Use, given: Any) -> str | None:
    """The SELECT with the tenant column added last, and with every row that it could return."""
    select = statement.tree
    if use.query is not select or not isinstance(select, exp.Select):
        return None
    is_summary = any(one.parent_select is select for one in select.find_all(*_SUMMARIES))
    shown = {
        column.name.lower()
        for output in select.expressions
        for column in output.find_all(exp.Column)
        if column.table.lower() in ("", use.alias)
    }
    is_shown = shown & {name.lower() for name in use.table.columns}
    if is_summary or not is_shown or str(use.tenant_column).lower() in shown:
        return None
    wider = select.select(_column(use, str(use.tenant_column)))
    for part in ("order", "offset", "locks", "distinct"):
        wider.set(part, None)
    return _harmless(statement, wider.limit(MOST_ITEMS), given)


def targets_query(statement: Statement, use: Use, given: Any) -> str | None:
    """A SELECT of the rows that an UPDATE, a DELETE or an upsert finds there, column by column."""
    change = use.query
    if isinstance(change, exp.Insert):
        conditions = list(_conflicts(statement, use, given))
        if not conditions:
            return None
        where = exp.or_(*conditions)
    elif isinstance(change, exp.Update | exp.Delete | exp.TruncateTable):
        clause = change.args.get("where")
        where = clause.this.copy() if clause else exp.true()
        if others := [other.copy() for other in _other_sources(change)]:
            joined = exp.select("1").from_(others[0]).where(where)
            for other in others[1:]:
                joined = joined.join(other)
            where = exp.Exists(this=joined)
    else:
        return None
    select = exp.select(*(_column(use, name) for name in use.table.columns))
    select = select.from_(use.node.copy()).where(where).limit(MOST_ITEMS)
    for part in ("with", "with_"):
        if ctes := statement.tree.args.get(part):
            select.set(part, ctes.copy())
    for inner in select.find_all(exp.Select):
        inner.set("locks", None)
    return _harmless(statement, select, given)


def _other_sources(change: Node) -> list[Node]:
    """The tables after an UPDATE's FROM, or a DELETE's USING."""
    using = change.args.get("using") or []
    clauses = (one.this for one in change.iter_expressions() if isinstance(one, exp.From))
    return [*clauses, *(using if isinstance(using, list) else [using])]


def _conflicts(statement: Statement, use: Use, given: Any) -> Iterator[Node]:
    """For an INSERT that overwrites, a condition for each row that it would meet."""
    insert, keys = use.query, use.table.keys
    conflict = insert.args.get("conflict")
    if conflict and conflict.expressions:
        named = [statement.name_of(key) for key in conflict.args.get("conflict_keys") or ()]
        keys = [named] if named else keys
    elif str(insert.args.get("alternative")).lower() != "replace":
        return
    for row in statement.inserted(given, use.table.columns):
        for key in keys:
            values = [literal(row[name]) if name in row else None for name in key]
            if all(value is not None for value in values):
                pairs = zip(key, values, strict=True)
                yield exp.and_(*(_column(use, name).eq(value) for name, value in pairs))


def _column(use: Use, name: str) -> Node:
    alias = use.node.args.get("alias")
    table = (alias or use.node).this.copy()
    return exp.Column(this=exp.to_identifier(name, quoted=True), table=table)


def _harmless(statement: Statement, select: Node, given: Any) -> str | None:
    """A function that sqlglot does not know may take a lock, or be the platform's own."""
    if select.find(exp.Anonymous, exp.Rand, exp.Into, exp.Insert, exp.Update, exp.Delete):
        return None
    return with_values(statement, select, given)
