"""The assistant's database."""

import sqlite3
from datetime import timedelta

PERIOD = timedelta(days=1)
WINDOW = timedelta(minutes=1)
LEASE = timedelta(minutes=30)
MOST_TOKENS = 200


class Books:
    def __init__(self, accounts):
        self.accounts = accounts
        self.db = sqlite3.connect(":memory:")
        self.db.executescript("""
            create table tokens (org, key, period, amount, primary key (org, key));
            create table calls (org, at);
            create table slots (org, key, until, primary key (org, key));
            create table suspended (org);
            create table deeds (org, key, chat, what, detail, primary key (org, key));
        """)

    def one(self, query, *args):
        return self.db.execute(query, args).fetchone()[0]

    def is_suspended(self, org):
        return self.one("select count(*) from suspended where org = ?", org) > 0

    def spent(self, org, now):
        query = "select total(amount) from tokens where org = ? and period = ?"
        return self.one(query, org, period_of(now))

    def reserve(self, org, key, now):
        if self.one("select count(*) from tokens where org = ? and key = ?", org, key):
            return True
        if self.spent(org, now) + MOST_TOKENS > self.accounts[org]["tokens"]:
            return False
        row = (org, key, period_of(now), MOST_TOKENS)
        self.db.execute("insert into tokens values (?, ?, ?, ?)", row)
        return True

    def settle(self, org, key, amount):
        self.db.execute(
            "update tokens set amount = ? where org = ? and key = ?", (amount, org, key)
        )

    def wait_for_call(self, org, now):
        """Take a place in the window, or give the time until one is free."""
        query = "select at from calls where org = ? and at > ? order by at"
        recent = self.db.execute(query, (org, (now - WINDOW).timestamp())).fetchall()
        if len(recent) >= self.accounts[org]["calls"]:
            return WINDOW - timedelta(seconds=now.timestamp() - recent[0][0] - 1)
        self.db.execute("insert into calls values (?, ?)", (org, now.timestamp()))
        return None

    def take_slot(self, org, key, now):
        self.db.execute("delete from slots where until < ?", (now.timestamp(),))
        others = self.one("select count(*) from slots where org = ? and key != ?", org, key)
        if others >= self.accounts[org]["slots"]:
            return False
        self.db.execute(
            "replace into slots values (?, ?, ?)", (org, key, (now + LEASE).timestamp())
        )
        return True

    def free_slot(self, org, key):
        self.db.execute("delete from slots where org = ? and key = ?", (org, key))

    def record(self, org, key, chat, what, detail):
        row = (org, key, chat, what, detail)
        self.db.execute("insert or ignore into deeds values (?, ?, ?, ?, ?)", row)

    def deeds(self):
        return self.db.execute(
            "select org, chat, what, detail from deeds order by rowid"
        ).fetchall()


def period_of(now):
    return now.timestamp() // PERIOD.total_seconds()
