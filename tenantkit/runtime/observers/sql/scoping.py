"""Whether a statement's conditions hold each of its tables to one tenant's rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sqlglot import exp

from tenantkit.runtime.observers.sql.parsing import CHANGES, Node, Statement
from tenantkit.runtime.observers.stores.databases import Reference, Table

Column = tuple[str, str]
"""The alias of a table, and the name of one of its columns."""

_QUERIES = (exp.Select, exp.Copy, *CHANGES)


class Lineage(NamedTuple):
    """The foreign keys that lead from a table to a tenant column. None, if it has its own."""

    column: str
    hops: tuple[Reference, ...] = ()


class Use(NamedTuple):
    """One mention of a table in a statement."""

    node: Node
    table: Table
    tenant_column: str | None
    parents: list[list[str]]
    """The foreign keys that refer to a table with a tenant column."""
    lineage: Lineage | None = None
    """Where its rows' owner is, if that is known."""

    @property
    def alias(self) -> str:
        """What the statement calls it."""
        return str(self.node.alias_or_name.lower())

    @property
    def query(self) -> Node:
        """The innermost SELECT, UPDATE or the like that it is in."""
        return self.node.find_ancestor(*_QUERIES)

    def is_held_by(self, bound: set[Column]) -> bool:
        """Whether fixing these columns leaves only one tenant's rows."""
        keys = [[self.tenant_column or ""], *self.table.keys, *self.parents]
        return any(all((self.alias, name.lower()) in bound for name in key) for key in keys)


def unscoped(uses: list[Use]) -> Iterator[Use]:
    """The tables with a tenant column that nothing holds to one tenant."""
    for use in uses:
        is_plain_insert = isinstance(use.query, exp.Insert) or (
            isinstance(use.query, exp.Copy) and use.query.args.get("kind")
        )
        if use.tenant_column and use.table.policies is None and not is_plain_insert:
            beside = [other for other in uses if other.query is use.query]
            if not use.is_held_by(_bound(use.query, beside)) and not _is_held_outside(use):
                yield use


def tenants_asked_for(statement: Statement, use: Use, given: Any) -> Iterator[Any]:
    """The values that the WHERE clause, whatever else it says, sets the tenant column equal to."""
    where = use.query.args.get("where")
    for condition in _conjuncts(where.this) if where else ():
        for side, other in _sides(condition) if isinstance(condition, exp.EQ) else ():
            is_tenant = side.name.lower() == str(use.tenant_column).lower()
            if is_tenant and side.table.lower() in ("", use.alias):
                yield statement.value_of(other, given)


def _bound(query: Node, uses: list[Use]) -> set[Column]:
    """The columns that the query fixes, directly or by a join to a table that it has fixed."""
    columns = {use.alias: {name.lower() for name in use.table.columns} for use in uses}
    bound: set[Column] = set()
    while True:
        found = set(bound)
        for condition, only in _conditions(query, uses):
            found |= {one for one in _fixed(condition, columns, bound) if only in (None, one[0])}
        for use in uses:
            if use.is_held_by(found) or use.table.policies is not None:
                found |= {(use.alias, name) for name in columns[use.alias]}
        if found == bound:
            return bound
        bound = found


def _conditions(query: Node, uses: list[Use]) -> Iterator[tuple[Node, str | None]]:
    """Each condition, with the one table that it restricts if it is a LEFT JOIN's."""
    for part in ("where", "having"):
        if clause := query.args.get(part):
            yield clause.this, None
    if isinstance(query, exp.Merge):
        yield query.args.get("on"), None
    for join in query.find_all(exp.Join):
        if join.find_ancestor(*_QUERIES) is query:
            alias = join.this.alias_or_name.lower()
            only = alias if join.side == "LEFT" else None
            yield join.args.get("on"), only
            for name in (one.name for one in join.args.get("using") or ()):
                for use in (use for use in uses if name in use.table.columns):
                    yield exp.column(name, alias).eq(exp.column(name, use.alias)), only


def _fixed(condition: Node, columns: Mapping[str, set[str]], bound: set[Column]) -> set[Column]:
    def resolved(column: Node) -> Column | None:
        name = column.name.lower()
        aliases = [column.table.lower()] if column.table else columns
        return next(((alias, name) for alias in aliases if name in columns.get(alias, ())), None)

    def is_fixed(value: Node) -> bool:
        # A subquery is judged by itself, and a column of an outer query is fixed within this one.
        within = value.find_ancestor(*_QUERIES)
        own = (c for c in value.find_all(exp.Column) if c.find_ancestor(*_QUERIES) is within)
        return all(resolved(column) in (None, *bound) for column in own)

    if isinstance(condition, exp.Paren):
        return _fixed(condition.this, columns, bound)
    if isinstance(condition, exp.And | exp.Or):
        parts = [_fixed(part, columns, bound) for part in condition.flatten()]
        return set.union(*parts) if isinstance(condition, exp.And) else set.intersection(*parts)
    return {
        found for side, other in _sides(condition) if is_fixed(other) and (found := resolved(side))
    }


def _sides(condition: Node) -> Iterator[tuple[Node, Node]]:
    """Each column that an equality or an IN compares, with what it is compared to."""
    pairs = []
    if isinstance(condition, exp.In):
        pairs = [(condition.this, exp.Null())]
    elif isinstance(condition, exp.EQ | exp.NullSafeEQ | exp.Is) and not condition.args.get(
        "negate"
    ):
        pairs = [(condition.this, condition.expression), (condition.expression, condition.this)]
    for side, other in pairs:
        for one in side.expressions if isinstance(side, exp.Tuple) else [side]:
            while isinstance(one, exp.Cast | exp.Paren | exp.Lower | exp.Upper):
                one = one.this
            if isinstance(one, exp.Column):
                yield one, other


def _conjuncts(condition: Node) -> Iterator[Node]:
    condition = condition.unnest()
    if isinstance(condition, exp.And):
        for part in condition.flatten():
            yield from _conjuncts(part)
    else:
        yield condition


def _is_held_outside(use: Use) -> bool:
    """Whether it is in a derived table or a CTE, whose tenant column an outer query fixes."""
    source = use.query.find_ancestor(exp.CTE, exp.Subquery)
    if not source or not source.alias:
        return False
    root, column = use.query.root(), str(use.tenant_column).lower()
    mentions = [source, *(t for t in root.find_all(exp.Table) if t.name == source.alias)]
    for mention in mentions:
        alias, outer = mention.alias_or_name.lower(), mention.find_ancestor(*_QUERIES)
        conditions = _conditions(outer, []) if outer else ()
        if any(_fixed(one, {alias: {column}}, set()) for one, _ in conditions):
            return True
    return False
