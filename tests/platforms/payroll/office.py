"""The activities, and the books that they keep."""

import time
from collections import defaultdict
from datetime import timedelta

from temporalio import activity

LEASE = timedelta(minutes=50)
FEE = 2


class Office:
    def __init__(self):
        self.leases = defaultdict(dict)
        self.fees = defaultdict(dict)
        self.frozen = set()
        self.books = {}

    def activities(self):
        return [
            self.take_permit,
            self.free_permit,
            self.calculate,
            self.charge,
            self.refund,
            self.ask,
            self.chase,
            self.note_decision,
            self.is_frozen,
            self.pay,
            self.close,
        ]

    def write(self, batch, what):
        self.books[batch["firm"], f"{batch['month']}/{what}"] = batch["memo"]

    @activity.defn
    async def take_permit(self, batch: dict) -> bool:
        now, firm = time.time(), batch["firm"]
        live = self.leases[firm] = {m: end for m, end in self.leases[firm].items() if end > now}
        if len(live) < batch["cap"]:
            live[batch["month"]] = now + LEASE.total_seconds()
        return batch["month"] in live

    @activity.defn
    async def free_permit(self, batch: dict) -> None:
        self.leases[batch["firm"]].pop(batch["month"], None)

    @activity.defn
    async def charge(self, batch: dict) -> bool:
        fees = self.fees[batch["firm"]]
        if sum(fees.values()) + FEE <= batch["credit"]:
            fees[batch["month"]] = FEE
        return batch["month"] in fees

    @activity.defn
    async def refund(self, batch: dict) -> None:
        self.fees[batch["firm"]].pop(batch["month"], None)

    @activity.defn
    async def calculate(self, batch: dict) -> list[str]:
        self.write(batch, "payslips")
        return ["ada", "grace"]

    @activity.defn
    async def ask(self, batch: dict) -> None:
        self.write(batch, "request")

    @activity.defn
    async def chase(self, batch: dict) -> None:
        self.write(batch, "reminder")

    @activity.defn
    async def note_decision(self, batch: dict) -> None:
        self.write(batch, "decision")

    @activity.defn
    async def is_frozen(self, batch: dict) -> bool:
        return batch["firm"] in self.frozen

    @activity.defn
    async def pay(self, batch: dict, person: str) -> None:
        self.write(batch, f"wage/{person}")

    @activity.defn
    async def close(self, batch: dict) -> None:
        self.write(batch, "closed")
