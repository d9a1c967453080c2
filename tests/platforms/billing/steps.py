"""The activities, and the database behind them. None takes the tenant as an argument."""

from collections import defaultdict

from temporalio import activity

from .wire import Invoice, Rating, tenant


class Database:
    def reset(self, accounts):
        self.accounts = {account.name: account for account in accounts}
        self.ratings = {}
        self.charges = defaultdict(dict)
        self.desks = {}
        self.journal = {}

    def post(self, kind, invoice):
        key = (tenant.get(), invoice.number, kind)
        self.journal.setdefault(key, (tenant.get(), invoice.number, kind, invoice.customer))

    def has(self, kind, invoice):
        return any(row[:3] == (tenant.get(), invoice.number, kind) for row in self.journal.values())

    def meter(self, name):
        return self.charges[name]


db = Database()


@activity.defn
async def spend(charge: str, price: int) -> bool:
    meter, account = db.meter(tenant.get()), db.accounts.get(tenant.get())
    if account and charge not in meter and sum(meter.values()) + price > account.budget:
        return False
    meter[charge] = price
    return True


@activity.defn
async def refund(charge: str) -> None:
    db.meter(tenant.get()).pop(charge, None)


@activity.defn
async def rate(invoice: Invoice) -> Rating:
    rating = Rating(customer=invoice.customer, amount=invoice.amount)
    activity.heartbeat(invoice.customer)
    activity.logger.info("rating %s", invoice.customer)
    return db.ratings.setdefault((tenant.get(), invoice.number), rating)


@activity.defn
async def add_tax(rating: Rating) -> int:
    return rating.amount + rating.amount // 5


@activity.defn
async def open_review(number: str) -> str:
    desk = db.accounts[tenant.get()].pool
    db.desks[tenant.get(), number] = desk
    return db.accounts[tenant.get()].pool


@activity.defn
async def escalate(invoice: Invoice) -> None:
    db.post("escalation", invoice)


@activity.defn
async def write_off(invoice: Invoice) -> None:
    db.post("write-off", invoice)


@activity.defn
async def hold_funds(invoice: Invoice) -> None:
    db.post("hold", invoice)


@activity.defn
async def free_funds(invoice: Invoice) -> None:
    if db.has("hold", invoice):
        db.post("free", invoice)


@activity.defn
async def capture(invoice: Invoice) -> None:
    db.post("capture", invoice)


@activity.defn
async def render(invoice: Invoice) -> str:
    return f"{invoice.customer} owes {invoice.total}"


@activity.defn
async def count(number: str) -> str:
    return number


REGIONAL = [spend, refund, rate, open_review, escalate, write_off]
REGIONAL += [hold_funds, free_funds, capture, render]
