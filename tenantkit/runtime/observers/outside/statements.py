"""Reading from an SQL statement what it does to which table, and under which idempotency key."""

from __future__ import annotations

import re
from typing import Any

from tenantkit.model.outside import Write

_NAME = r"""([\w."`\[\]]+)"""
_COMMENTS = re.compile(r"^(?:\s+|--[^\n]*|/\*.*?\*/)*", re.DOTALL)
_WRITE = re.compile(
    rf"(?:WITH\b.*?[()]\s*)??(INSERT|REPLACE|MERGE|DELETE|UPDATE|COPY(?=[^;]*\bFROM\s+STDIN))\s+"
    rf"(?:OR\s+\w+\s+|IGNORE\s+)?(?:INTO\s+|FROM\s+)?{_NAME}",
    re.IGNORECASE | re.DOTALL,
)
_UPSERT = re.compile(r"\bON\s+(CONFLICT|DUPLICATE)\b|\b(OR\s+REPLACE|IGNORE)\b", re.IGNORECASE)
_INCREMENT = re.compile(r"""\b(\w+)["`]?\s*=\s*\(?(?:[\w"`]+\.)?["`]?\1["`]?\s*[-+|]""")
_COLUMNS = re.compile(r"\(([^()]*)\)\s*VALUES\s*\(((?:[^()]|\([^()]*\))*)\)", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\$(\d+)|:(\w+)|%\((\w+)\)s|\?|%s")
_VALUE = re.compile(r"(?:'[^']*'|\([^()]*\)|[^,])+")
_LITERAL = re.compile(r"'(?:[^']++|'')*+'")
_STATEMENT = re.compile(r"(?:'[^']*+'|--[^\n]*+|[^;'-]++|[^;])++")
_KEY_COLUMN = re.compile("idempoten|dedup", re.IGNORECASE)
CONTROL = ("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "PRAGMA")


def operation_of(script: str) -> tuple[str, Write]:
    """Such as `INSERT payments`, and what running it a second time would do.

    Several statements go by the one that a repeat would harm most.
    """
    each = _STATEMENT.findall(script) if ";" in script else [script]
    operations = (_operation_of(statement) for statement in each if statement.strip())
    return max(operations, key=_weight, default=("", ""))


def _weight(operation: tuple[str, Write]) -> tuple[bool, ...]:
    return operation[1] == "adds", bool(operation[1]), operation[0] not in (*CONTROL, "")


def _operation_of(statement: str) -> tuple[str, Write]:
    text = _COMMENTS.sub("", _LITERAL.sub("''", statement), count=1)
    write = _WRITE.match(text)
    if write is None:
        return "".join(re.findall(r"^\w+", text)).upper(), ""
    verb, table = write[1].upper(), re.sub(r'["`\[\]]', "", write[2])
    adds = _INCREMENT.search(text) or (verb in ("INSERT", "COPY") and not _UPSERT.search(text))
    return f"{verb} {table}", "adds" if adds else "replaces"


def idempotency_key(statement: str, row: Any) -> object:
    """What an INSERT's first row puts into a column that is named as such a key."""
    lists = _COLUMNS.search(statement) if _KEY_COLUMN.search(statement) else None
    if lists is None:
        return None
    position = 0
    for column, value in zip(lists[1].split(","), _VALUE.findall(lists[2]), strict=False):
        holders = list(_PLACEHOLDER.finditer(_LITERAL.sub("", value)))
        if _KEY_COLUMN.search(column):
            if not holders:
                return value.strip() if _LITERAL.fullmatch(value.strip()) else None
            number, *names = holders[0].groups()
            if isinstance(row, dict):
                return row.get(next(filter(None, names), ""))
            index = int(number) - 1 if number else position
            return row[index] if isinstance(row, list) and index < len(row) else None
        position += len(holders)
    return None
