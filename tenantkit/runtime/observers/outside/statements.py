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
_LITERAL = re.compile(r"'(?:[^']|'')*'")
_KEY_COLUMN = re.compile("idempoten|dedup", re.IGNORECASE)
CONTROL = ("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "PRAGMA")


def operation_of(statement: str) -> tuple[str, Write]:
    """Such as `INSERT payments`, and what running it a second time would do."""
    text = _COMMENTS.sub("", statement, count=1)
    write = _WRITE.match(text)
    if write is None:
        return "".join(re.findall(r"^\w+", text)).upper(), ""
    verb, table = write[1].upper(), re.sub(r'["`\[\]]', "", write[2])
    adds = _INCREMENT.search(text) or (verb in ("INSERT", "COPY") and not _UPSERT.search(text))
    return f"{verb} {table}", "adds" if adds else "replaces"


def without_literals(statement: str, stand_in: str) -> str:
    """The statement with its quoted texts left out."""
    return _LITERAL.sub(f"'{stand_in}'", statement)


def idempotency_key(statement: str, parameters: list[Any]) -> object:
    """What an INSERT's first row puts into a column that is named as such a key."""
    lists = _COLUMNS.search(statement) if _KEY_COLUMN.search(statement) else None
    if lists is None:
        return None
    row, position = parameters[0] if parameters else [], 0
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
