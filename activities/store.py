"""The platform's effects in SQLite: one row each, under an idempotency key."""

import json
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from activities.errors import Refused, UnknownTenant
from workflows.models import Decision, Funds, Notification

Kind = Literal["reservation", "release", "decision", "withdrawal", "notification"]

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS records (
    key TEXT PRIMARY KEY,
    tenant_id TEXT NOT NULL,
    application_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS records_by_tenant ON records (tenant_id);
CREATE TABLE IF NOT EXISTS abandoned_loans (key TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS loans (
    tenant_id TEXT NOT NULL,
    application_id TEXT NOT NULL,
    status TEXT NOT NULL,
    PRIMARY KEY (tenant_id, application_id)
);
CREATE TABLE IF NOT EXISTS deleted_tenants (tenant_id TEXT PRIMARY KEY);
"""


@dataclass(frozen=True)
class Record:
    key: str
    tenant_id: str
    application_id: str
    kind: Kind
    detail: dict[str, Any]


def idempotency_key(kind: str, item: Funds | Decision | Notification) -> str:
    return f"{item.tenant_id}/{item.application_id}/{kind}"


class LoanStore:
    """Safe to share between threads, and between processes that open the same file."""

    def __init__(self, path: Path | str) -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._close = weakref.finalize(self, self._db.close)
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        with self._lock:
            self._close()

    def reserve_funds(self, funds: Funds) -> None:
        with self._writing_for(funds):
            self._refuse_if_abandoned(funds)
            self._insert("reservation", funds)

    def release_funds(self, funds: Funds) -> None:
        """Undo whatever part of an approval was written, and shut out late attempts."""
        with self._writing_for(funds):
            key = idempotency_key("abandoned", funds)
            self._db.execute("INSERT OR IGNORE INTO abandoned_loans VALUES (?)", (key,))
            if self._has("reservation", funds):
                self._insert("release", funds)
            # An approval whose every acknowledgement was lost must not outlive its funds.
            if self._has("decision", funds):
                self._insert("withdrawal", funds)

    def record_decision(self, decision: Decision) -> None:
        with self._writing_for(decision):
            self._refuse_if_abandoned(decision)
            self._insert("decision", decision)
            self._db.execute(
                "INSERT INTO loans VALUES (?, ?, 'decided') ON CONFLICT DO NOTHING",
                (decision.tenant_id, decision.application_id),
            )

    def record_notification(self, notification: Notification) -> None:
        with self._writing_for(notification):
            self._insert("notification", notification)
            self._db.execute(
                "UPDATE loans SET status = 'notified' WHERE tenant_id = ? AND application_id = ?",
                (notification.tenant_id, notification.application_id),
            )

    def delete_tenant(self, tenant_id: str) -> None:
        """Remove the tenant's rows, and leave a tombstone that shuts out the steps in flight."""
        with self._transaction():
            self._db.execute("INSERT OR IGNORE INTO deleted_tenants VALUES (?)", (tenant_id,))
            self._db.execute("DELETE FROM records WHERE tenant_id = ?", (tenant_id,))
            self._db.execute("DELETE FROM loans WHERE tenant_id = ?", (tenant_id,))
            self._db.execute(
                "DELETE FROM abandoned_loans WHERE instr(key, ?) = 1", (f"{tenant_id}/",)
            )

    def records(self, tenant_id: str, kind: Kind | None = None) -> list[Record]:
        """The tenant's rows, oldest first."""
        with self._lock:
            rows = self._db.execute(
                "SELECT key, application_id, kind, detail FROM records"
                " WHERE tenant_id = ? AND kind = coalesce(?, kind) ORDER BY rowid",
                (tenant_id, kind),
            ).fetchall()
        return [
            Record(key, tenant_id, application_id, row_kind, json.loads(detail))
            for key, application_id, row_kind, detail in rows
        ]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _writing_for(self, item: Funds | Decision | Notification) -> Iterator[None]:
        with self._transaction():
            tombstone = "SELECT 1 FROM deleted_tenants WHERE tenant_id = ?"
            if self._db.execute(tombstone, (item.tenant_id,)).fetchall():
                raise UnknownTenant(f"the tenant {item.tenant_id!r} was deleted")
            yield

    def _insert(self, kind: Kind, item: Funds | Decision | Notification) -> None:
        key = idempotency_key(kind, item)
        self._db.execute(
            "INSERT INTO records VALUES (?, ?, ?, ?, ?) ON CONFLICT (key) DO NOTHING",
            (key, item.tenant_id, item.application_id, kind, json.dumps(asdict(item))),
        )

    def _has(self, kind: Kind, funds: Funds) -> bool:
        key = idempotency_key(kind, funds)
        return bool(self._db.execute("SELECT 1 FROM records WHERE key = ?", (key,)).fetchall())

    def _refuse_if_abandoned(self, item: Funds | Decision) -> None:
        key = idempotency_key("abandoned", item)
        if self._db.execute("SELECT 1 FROM abandoned_loans WHERE key = ?", (key,)).fetchall():
            raise Refused("the loan was abandoned and its funds released")
