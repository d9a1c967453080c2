"""Queries of our own that show whose rows a statement is about to read or change."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sqlglot import exp

from tenantkit.model.stored import MOST_ITEMS
from tenantkit.runtime.observers.sql.parsing import Node, Statement, literal, with_values
from tenantkit.runtime.observers.sql.scoping import Use

_SUMMARIES = (exp.AggFunc, exp.Window, exp.Group)
_OWNER = "tenantkit_owner"


def owners_query(statement: Statement, use: Use, given: Any) -> str | None:
    """The SELECT with each row's owner added last, and with every row that it could return.

    The owner is handed up through any derived tables, CTEs and unions that the table is in.
    """
    if not isinstance(statement.tree, exp.Query) or not isinstance(use.query, exp.Select):
        return None
    tree = statement.tree.copy()
    twins = zip(tree.walk(), statement.tree.walk(), strict=True)
    source: Node = next(node for node, original in twins if original is use.node)
    owner, names = _owner(use), {name.lower() for name in use.table.columns}
    tenant_column = str(use.tenant_column).lower()
    while True:
        select = source.parent_select
        if not select or not isinstance(source.parent, exp.From | exp.Join):
            return None
        outputs = _outputs_from(select, source.alias_or_name.lower(), names)
        if not outputs or any(one.parent_select is select for one in select.find_all(*_SUMMARIES)):
            return None
        # A star would hand the owner up in the middle of the row.
        is_handed_up = isinstance(owner, exp.Column) and owner.name == _OWNER and select.is_star
        if is_handed_up and not (len(select.expressions) == 1 and not select.args.get("joins")):
            return None
        if not is_handed_up:
            select.select(exp.alias_(owner, _OWNER), copy=False)
        select.set("locks", None)
        while isinstance(union := select.parent, exp.Union):
            other = union.expression if select is union.this else union.this
            for branch in other.find_all(exp.Select):
                if branch.parent_select is union.parent_select:
                    branch.select(exp.Null(), copy=False)
            select = union
        if select is tree:
            break
        if not (source := _mention_of(select.parent)):
            return None
        owner, names = exp.column(_OWNER, source.alias_or_name), outputs
    if tenant_column in outputs or (use.query is statement.tree and _shows_owner(use)):
        return None
    for part in ("order", "offset", "distinct") if isinstance(tree, exp.Select) else ("offset",):
        tree.set(part, None)
    tree.set("limit", exp.Limit(expression=exp.convert(MOST_ITEMS)))
    return _harmless(statement, tree, given)


def _shows_owner(use: Use) -> bool:
    """Also under another name, as an ORM labels it."""
    columns = (one.unalias() for one in use.query.expressions)
    shown = (one.name for one in columns if one.text("table").lower() in ("", use.alias))
    return str(use.tenant_column).lower() in map(str.lower, shown)


def _outputs_from(select: Node, alias: str, names: set[str]) -> set[str]:
    """The names of the outputs that show any of these columns of one source."""
    found: set[str] = set()
    for output in select.expressions:
        columns = (c for c in output.find_all(exp.Column) if c.table.lower() in ("", alias))
        if output.is_star:
            found |= names if output.text("table").lower() in ("", alias) else set()
        elif any(column.name.lower() in names for column in columns):
            found.add(output.alias_or_name.lower())
    return found


def _mention_of(inner: Node) -> Node:
    """Where the rows of a derived table, or of a CTE that is used once, are taken from."""
    if not isinstance(inner, exp.CTE | exp.Subquery) or not inner.alias or inner.alias_column_names:
        return None
    if isinstance(inner, exp.Subquery):
        return inner
    tables = inner.root().find_all(exp.Table)
    mentions = [table for table in tables if table.name.lower() == inner.alias.lower()]
    return mentions[0] if len(mentions) == 1 else None


def _owner(use: Use) -> Node:
    """The tenant column, or a subquery that follows the foreign keys to one."""
    assert use.lineage is not None

    def at(depth: int, name: str) -> Node:
        return exp.column(name, f"{_OWNER}{depth}", quoted=True) if depth else _column(use, name)

    owner = at(len(use.lineage.hops), use.lineage.column)
    for depth, hop in reversed(list(enumerate(use.lineage.hops, 1))):
        schema, name = hop.parent
        parent = exp.table_(name, schema or None, quoted=True, alias=f"{_OWNER}{depth}")
        pairs = zip(hop.targets, hop.columns, strict=True)
        same = (at(depth, target).eq(at(depth - 1, column)) for target, column in pairs)
        owner = exp.select(owner).from_(parent).where(*same).subquery()
    return owner


def targets_query(statement: Statement, use: Use, given: Any) -> str | None:
    """A SELECT of the rows that an UPDATE, a DELETE or an upsert finds, with their owners last."""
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
    select = exp.select(*(_column(use, name) for name in use.table.columns), _owner(use))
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
