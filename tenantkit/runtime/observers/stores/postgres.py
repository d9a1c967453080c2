"""Reading a PostgreSQL database's catalogue and rows."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

from tenantkit.model.stored import Entry
from tenantkit.runtime.observers.origins import unobserved
from tenantkit.runtime.observers.stores.databases import (
    PATIENCE,
    Database,
    Query,
    Reference,
    Table,
    quoted,
    quoted_text,
)
from tenantkit.unpatched import asyncio

_DESCRIBE = """
SELECT nullif(n.nspname, 'public')::text, c.relname::text,
  ARRAY(SELECT attname::text FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
  ARRAY(SELECT attnum::text FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
  ARRAY(SELECT array_to_string((indkey::int2[])[0:indnkeyatts - 1], ' ') FROM pg_index
        WHERE indrelid = c.oid AND indisunique AND indpred IS NULL AND indexprs IS NULL
        ORDER BY NOT indisprimary),
  ARRAY(SELECT array_to_string(conkey, ' ') || ':' || s.nspname || ':' || p.relname || ':' ||
          array_to_string(ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = confrelid
            AND attnum = ANY(confkey) ORDER BY array_position(confkey, attnum)), ':')
        FROM pg_constraint JOIN pg_class p ON p.oid = confrelid
        JOIN pg_namespace s ON s.oid = p.relnamespace WHERE conrelid = c.oid AND contype = 'f'),
  CASE WHEN row_security_active(c.oid) THEN array_to_string(ARRAY(
        SELECT concat(pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid))
        FROM pg_policy WHERE polrelid = c.oid), ' ') END
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass({})
"""
_NAMES = """
SELECT n.nspname::text, c.relname::text
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'm') AND NOT c.relispartition AND c.relpersistence <> 't'
  AND n.nspname NOT IN ('pg_catalog', 'information_schema')
  AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
ORDER BY 1, 2
"""


@dataclass(frozen=True)
class Postgres(Database):
    """It is reached with the platform's own driver, login and settings."""

    driver: str
    login: tuple[tuple[str, Any], ...] = field(repr=False)
    settings: tuple[tuple[str, str], ...] = ()
    """Such as the role, the search path, and the tenant that policies read."""

    @contextmanager
    def connected(self, *, waits: bool = True) -> Iterator[Query]:
        """The platform's own transaction may hold a lock, which waiting would never outlast."""
        limits = {
            "default_transaction_read_only": "on",
            "standard_conforming_strings": "on",
            "statement_timeout": f"{PATIENCE}s",
            "lock_timeout": f"{PATIENCE}s" if waits else "20ms",
        }
        connect = _with_asyncpg if self.driver == "asyncpg" else _with_libpq
        with connect(sys.modules[self.driver], dict(self.login)) as query:
            pairs = (dict(self.settings) | limits).items()
            calls = (
                f"set_config({quoted_text(name)}, {quoted_text(value)}, false)"
                for name, value in pairs
            )
            query(f"SELECT {', '.join(calls)}")
            yield query

    def describe(self, query: Query, schema: str, name: str) -> Table | None:
        """A name with no schema is looked for along the search path."""
        full = ".".join(map(quoted, filter(None, (schema, name))))
        for row in query(_DESCRIBE.format(quoted_text(full))):
            schema, name, columns, numbers, keys, references, policies = row
            named = dict(zip(numbers, columns, strict=True))
            foreign = (reference.split(":") for reference in references)
            return Table(
                schema=schema or "",
                name=name,
                columns=columns,
                keys=[[named[number] for number in key.split()] for key in keys],
                references=[
                    Reference([named[n] for n in key.split()], (within, parent), targets)
                    for key, within, parent, *targets in foreign
                ],
                policies=policies,
            )
        return None

    def names(self, query: Query) -> list[tuple[str, str]]:
        """Those that the platform's role may read."""
        return [(schema, name) for schema, name in query(_NAMES)]

    def _rows(self, query: Query, table: Table, schema: str) -> Iterator[Entry]:
        if table.policies is None or self.settings:
            yield from super()._rows(query, table, schema)
        else:
            yield Entry(table.collection)  # With no data, it stands for rows that are hidden.


@contextmanager
def _with_libpq(driver: Any, login: dict[str, Any]) -> Iterator[Query]:
    with closing(driver.connect(**login | {"connect_timeout": PATIENCE})) as own:
        own.autocommit = True

        def query(text: str) -> list[tuple[Any, ...]]:
            with own.cursor() as cursor:
                cursor.execute(text)
                return list(cursor.fetchall())

        yield query


@contextmanager
def _with_asyncpg(driver: Any, login: dict[str, Any]) -> Iterator[Query]:
    """The caller may be on the platform's event loop, so this has its own loop and thread."""
    settings = {"server_settings": dict(login["server_settings"])}
    with ThreadPoolExecutor(1) as thread, closing(asyncio.new_event_loop()) as loop:

        def run(work: Any) -> Any:
            def job() -> Any:
                with unobserved():
                    return loop.run_until_complete(work)

            return thread.submit(job).result()

        own = run(driver.connect(**login | settings, timeout=PATIENCE))
        try:
            yield lambda text: [tuple(row) for row in run(own.fetch(text))]
        finally:
            run(own.close(timeout=PATIENCE))
