"""Reading an SQL statement: what it does to which table, and with which values."""

from __future__ import annotations

import functools
import itertools
import logging
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from tenantkit.model.outside import Write
from tenantkit.runtime.observers.sql.execution import CONTROL
from tenantkit.runtime.state.outgoing import UNKNOWN, Outgoing

Node = Any
"""A part of a syntax tree. sqlglot's name for their common class differs between versions."""

CHANGES = (exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.TruncateTable)

# sqlglot takes about a second for 100 KB.
_LONGEST = 32 * 1024
_DIALECTS = {"sqlite": "sqlite", "mysql": "mysql", "mariadb": "mysql", "mssql": "tsql"}
_QUOTED = r"""'[^']*+'|"[^"]*+"|--[^\n]*+|/\*(?s:.*?)\*/"""
_MARKS = {
    "sqlite": re.compile(rf"{_QUOTED}|(?P<mark>\?(?P<number>\d+)?|[:@$](?P<name>\w+))"),
    # The drivers that take `%s` replace it inside quotes too.
    "percent": re.compile(r"%%|(?P<mark>%(?:\((?P<name>[^)]+)\))?[sbt])(?P<number>(?!))?"),
    "dollar": re.compile(rf"{_QUOTED}|(?P<mark>\$(?P<number>\d+))(?P<name>(?!))?"),
}
_FIRST_WORDS = re.compile(
    r"""(?:\s|--[^\n]*+|/\*.*?\*/)*+(\w*)(?:\s+(?:OR\s+\w+|IGNORE|INTO|FROM)\b)*\s*([\w."`]*)""",
    re.IGNORECASE | re.DOTALL,
)
_REPLACE = re.compile(r"^\s*REPLACE\b", re.IGNORECASE)
_UPSERT = re.compile(r"\bON\s+(CONFLICT|DUPLICATE)\b|\b(OR\s+REPLACE|IGNORE)\b", re.IGNORECASE)
_KEY_COLUMN = re.compile("idempoten|dedup", re.IGNORECASE)

_parsing = threading.local()
# It logs a statement that it does not understand, with any secret in it.
logging.getLogger("sqlglot").addFilter(lambda _: not getattr(_parsing, "now", False))


@dataclass(frozen=True, eq=False)
class Statement:
    """One statement, in which the parameters are named `:p0`, `:p1` and so on."""

    text: str
    dialect: str
    tree: Node = None
    """None if it is too long, or sqlglot does not understand it. It is shared: do not change it."""
    places: Sequence[int | str] = ()
    """For each parameter, its position or its name among those given."""

    def value_of(self, node: Node, given: Any) -> Any:
        """The value of a literal or a parameter. Anything else is `UNKNOWN`."""
        while isinstance(node, exp.Cast | exp.Paren):
            node = node.this
        if isinstance(node, exp.Placeholder):
            try:
                return given[self.places[int(node.name[1:])]]
            except (LookupError, TypeError, ValueError):
                return UNKNOWN
        if isinstance(node, exp.Literal):
            return int(node.name) if node.is_int else node.name
        if isinstance(node, exp.Boolean):
            return node.this
        return None if isinstance(node, exp.Null) else UNKNOWN

    def filled(self, given: Any) -> str:
        """Its text with the parameters' values in it, for reading and not for running."""

        def value(mark: re.Match[str]) -> str:
            return str(self.value_of(exp.Placeholder(this=mark[1]), given))

        return re.sub(r":(p\d+)", value, self.text) if self.places else self.text

    @functools.cached_property
    def tables(self) -> list[Node]:
        """Each mention of a table or a view."""
        if not isinstance(self.tree, (exp.Query, exp.Copy, *CHANGES)):
            return []
        own = {cte.alias.lower() for cte in self.tree.find_all(exp.CTE)}
        return [
            table
            for table in self.tree.find_all(exp.Table)
            if isinstance(table.this, exp.Identifier) and not table.find_ancestor(exp.Lock)
            if table.db or table.name.lower() not in own or _is_shadowed(table)
        ]

    def name_of(self, node: Node) -> str:
        """An identifier as the database's catalogue has it."""
        name = node if isinstance(node, exp.Identifier) else node and node.find(exp.Identifier)
        if not name:
            return ""
        return str(name.name if name.quoted and self.dialect != "sqlite" else name.name.lower())

    def address_of(self, table: Node) -> tuple[str, str]:
        """A table's schema, if the statement gives one, and its name."""
        return self.name_of(table.args.get("db")), self.name_of(table.this)

    @functools.cached_property
    def operation(self) -> tuple[str, Write]:
        """Such as `INSERT payments`, and what running it a second time would do."""
        changes = list(self.tree.find_all(*CHANGES)) if self.tables else []
        # A MERGE has an INSERT and an UPDATE of its own, which name no table.
        found = [_operation(change) for change in changes if target_of(change)]
        return max(found, key=_weight) if found else self._rough_operation()

    def _rough_operation(self) -> tuple[str, Write]:
        words = _FIRST_WORDS.match(self.text)
        assert words is not None
        verb, table = words[1].upper(), re.sub('["`]', "", words[2])
        is_load = verb == "COPY" and re.search(r"(?i)\bFROM\s+STDIN", self.text)
        if not is_load and verb not in ("INSERT", "REPLACE", "UPDATE", "DELETE", "MERGE"):
            return verb, ""
        adds = is_load or (verb == "INSERT" and not _UPSERT.search(self.text))
        return f"{verb} {table}", "adds" if adds else "replaces"

    @functools.cached_property
    def insert(self) -> Node:
        """Its INSERT, if it has one."""
        return self.tree and self.tree.find(exp.Insert)

    def inserted(self, given: Any, columns: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
        """What is known of each row after VALUES. `columns` stand in if it names none."""
        insert = self.insert
        if insert and isinstance(insert.expression, exp.Values):
            names = [self.name_of(one) for one in insert.this.expressions] or columns
            for row in insert.expression.expressions:
                values = (self.value_of(node, given) for node in row.expressions)
                yield {n: v for n, v in zip(names, values, strict=False) if v is not UNKNOWN}


def target_of(change: Node) -> Node:
    """The table that an INSERT, an UPDATE or the like changes."""
    target = change.expressions[0] if isinstance(change, exp.TruncateTable) else change.this
    target = target.this if isinstance(target, exp.Schema) else target
    return target if isinstance(target, exp.Table) else None


def _is_shadowed(table: Node) -> bool:
    """In `WITH orders AS (SELECT * FROM orders)`, the inner name is the table's."""
    cte = table.find_ancestor(exp.CTE)
    return bool(cte and cte.alias == table.name and not cte.parent.args.get("recursive"))


def _operation(change: Node) -> tuple[str, Write]:
    verb = "TRUNCATE" if isinstance(change, exp.TruncateTable) else change.key.upper()
    table = ".".join(part.name for part in target_of(change).parts)
    is_upsert = any(change.args.get(part) for part in ("conflict", "ignore")) or str(
        change.args.get("alternative")
    ).lower() in ("replace", "ignore")
    setters = change.find_all(exp.Update, exp.OnConflict)
    increments = any(_is_increment(one) for setter in setters for one in setter.expressions)
    adds = increments or (verb == "INSERT" and not is_upsert)
    return f"{verb} {table}", "adds" if adds else "replaces"


def _is_increment(assignment: Node) -> bool:
    if not isinstance(assignment, exp.EQ):
        return False
    name = assignment.this.name.lower()
    sums = assignment.expression.find_all(exp.Add, exp.Sub, exp.DPipe)
    columns = (column for one in sums for column in one.find_all(exp.Column))
    return any(one.name.lower() == name and one.table.lower() != "excluded" for one in columns)


def _weight(operation: tuple[str, Write]) -> tuple[bool, ...]:
    return operation[1] == "adds", bool(operation[1]), operation[0] not in (*CONTROL, "")


def operation_of(statements: Sequence[Statement]) -> tuple[str, Write]:
    """Several statements go by the one that a repeat would harm most."""
    return max((one.operation for one in statements), key=_weight, default=("", ""))


def idempotency_key(statements: Sequence[Statement], given: Any) -> object:
    """What an INSERT's first row puts into a column that is named as such a key."""
    rows = (row for one in statements for row in itertools.islice(one.inserted(given), 1))
    return next((row[name] for row in rows for name in row if _KEY_COLUMN.search(name)), None)


def statements_of(outgoing: Outgoing) -> Sequence[Statement]:
    """The statements of a call, of which a script has several."""
    dialect = _DIALECTS.get(outgoing.url.partition(":")[0], "postgres")
    if len(outgoing.statement) > _LONGEST:
        return [Statement(outgoing.statement, dialect)]
    return parse(outgoing.statement, dialect, bool(outgoing.parameters))


@functools.lru_cache(512)
def parse(script: str, dialect: str, has_parameters: bool) -> Sequence[Statement]:
    """The statements of a script, as a driver is given it."""
    script, places = _with_named_parameters(script, dialect) if has_parameters else (script, [])
    try:
        tokens = sqlglot.tokenize(script, dialect) if ";" in script else []
    except SqlglotError:
        tokens = []
    ends = [token.start for token in tokens if token.token_type.name == "SEMICOLON"]
    texts = (script[a + 1 : b].strip() for a, b in itertools.pairwise([-1, *ends, len(script)]))
    return [Statement(text, dialect, _tree(text, dialect), places) for text in texts if text]


def _tree(text: str, dialect: str) -> Node:
    _parsing.now = True
    try:
        return sqlglot.parse_one(_REPLACE.sub("INSERT OR REPLACE", text), dialect)
    except Exception:  # On syntax that it does not know, not all its errors are its own.
        return None
    finally:
        _parsing.now = False


def _with_named_parameters(script: str, dialect: str) -> tuple[str, list[int | str]]:
    """Each driver has its own marks, and a tree does not keep their order."""
    places: list[int | str] = []
    positions = itertools.count()

    def rename(found: re.Match[str]) -> str:
        if not found["mark"]:
            return "%" if found[0] == "%%" else found[0]
        number = found["number"] or (found["name"] or "").isdecimal() * (found["name"] or "")
        places.append(int(number) - 1 if number else found["name"] or next(positions))
        return f" :p{len(places) - 1} "

    styles = ("sqlite", "percent") if dialect == "sqlite" else ("dollar", "percent", "sqlite")
    for style in styles:
        renamed = _MARKS[style].sub(rename, script)
        if places:
            return renamed, places
    return script, places


def with_values(statement: Statement, node: Node, given: Any) -> str | None:
    """A part of a statement as SQL that needs no parameters. None if a value is not known."""
    node = node.copy()
    for mark in list(node.find_all(exp.Placeholder)):
        value = statement.value_of(mark, given)
        if (written := literal(value)) is None:
            return None
        if mark.arg_key == "field":  # psycopg2 writes a tuple as the list after IN.
            mark.parent.set("expressions", written.expressions)
            mark.pop()
        else:
            mark.replace(written)
    return str(node.sql(statement.dialect, unsupported_level=sqlglot.ErrorLevel.IGNORE))


def literal(value: Any) -> Node:
    """A parameter's value as a part of a tree, or None if it cannot be written."""
    if value is UNKNOWN or isinstance(value, bytes | Mapping):
        return None
    if isinstance(value, list | tuple):
        items = [literal(item) for item in value]
        return None if any(item is None for item in items) else exp.Array(expressions=items)
    return exp.convert(value if isinstance(value, int | float | None) else str(value))
