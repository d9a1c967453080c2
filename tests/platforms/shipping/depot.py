"""The activities, over SQLite."""

import sqlite3
import threading

from temporalio import activity

LEASE = 900
SCHEMA = """
CREATE TABLE bookings (key TEXT UNIQUE, workspace INT, parcel TEXT, kind TEXT, address TEXT);
CREATE TABLE charges (workspace INT, parcel TEXT, item TEXT, price REAL);
CREATE TABLE slots (holder TEXT UNIQUE, organisation TEXT, expires REAL);
CREATE TABLE questions (workspace INT, parcel TEXT, desk TEXT, token BLOB,
    UNIQUE (workspace, parcel));
"""


class Depot:
    def __init__(self, workspaces):
        self.workspaces = {workspace.ids[0]: workspace for workspace in workspaces}
        self.lock = threading.RLock()
        self.session = threading.local()
        self.db = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        self.db.executescript(SCHEMA)

    def sql(self, statement, *values):
        with self.lock:
            return self.db.execute(statement, values).fetchall()

    def sign_in(self, context):
        self.session.workspace = context["auth"]["workspace"]
        return self.session.workspace

    def spent(self, workspace):
        return self.sql("SELECT total(price) FROM charges WHERE workspace = ?", workspace)[0][0]

    def book(self, kind, parcel, address, context):
        workspace = self.sign_in(context)
        key = f"{workspace}/{parcel}/{kind}"
        self.sql(
            "INSERT OR IGNORE INTO bookings VALUES (?, ?, ?, ?, ?)",
            key,
            workspace,
            parcel,
            kind,
            address,
        )

    @activity.defn
    def take_slot(self, holder: str, now: float, context: dict) -> bool:
        settings = self.workspaces[self.sign_in(context)]
        organisation = settings.cap_group or settings.name
        with self.lock:
            self.sql("DELETE FROM slots WHERE expires < ? OR holder = ?", now, holder)
            [(taken,)] = self.sql("SELECT count(*) FROM slots WHERE organisation = ?", organisation)
            if taken >= (settings.max_concurrent or 100):
                return False
            self.sql("INSERT INTO slots VALUES (?, ?, ?)", holder, organisation, now + LEASE)
        return True

    @activity.defn
    def free_slot(self, holder: str) -> None:
        self.sql("DELETE FROM slots WHERE holder = ?", holder)

    @activity.defn
    def charge(self, parcel: str, item: str, price: float, context: dict) -> bool:
        workspace = self.sign_in(context)
        with self.lock:
            self.uncharge(parcel, item, context)
            if self.spent(workspace) + price > self.workspaces[workspace].budget:
                return False
            self.sql("INSERT INTO charges VALUES (?, ?, ?, ?)", workspace, parcel, item, price)
        return True

    @activity.defn
    def uncharge(self, parcel: str, item: str, context: dict) -> None:
        where = (self.sign_in(context), parcel, item)
        self.sql("DELETE FROM charges WHERE workspace = ? AND parcel = ? AND item = ?", *where)

    @activity.defn
    def geocode(self, address: str, context: dict) -> str:
        return address.upper()

    @activity.defn
    def ask_customs(self, parcel: str, context: dict) -> bool:
        workspace = self.sign_in(context)
        question = (workspace, parcel, self.workspaces[workspace].pool, activity.info().task_token)
        self.sql("INSERT OR REPLACE INTO questions VALUES (?, ?, ?, ?)", *question)
        activity.raise_complete_async()

    @activity.defn
    def chase_customs(self, parcel: str, context: dict) -> bool:
        where = (self.sign_in(context), parcel)
        asked = self.sql("SELECT 1 FROM questions WHERE workspace = ? AND parcel = ?", *where)
        if asked:
            self.book("reminder", parcel, "", context)
        return bool(asked)

    @activity.defn
    def return_to_sender(self, parcel: str, context: dict) -> None:
        self.book("return", parcel, "", context)

    @activity.defn
    def print_label(self, parcel: str, address: str, context: dict) -> None:
        self.book("label", parcel, address, context)

    @activity.defn
    def void_label(self, parcel: str, context: dict) -> None:
        where = (self.sign_in(context), parcel)
        if self.sql(
            "SELECT 1 FROM bookings WHERE workspace = ? AND parcel = ? AND kind = 'label'", *where
        ):
            self.book("void", parcel, "", context)

    @activity.defn
    def call_courier(self, parcel: str, address: str, context: dict) -> None:
        """The courier's API takes no idempotency key, so this must never be retried."""
        workspace = self.sign_in(context)
        self.sql(
            "INSERT INTO bookings VALUES (NULL, ?, ?, 'pickup', ?)", workspace, parcel, address
        )
