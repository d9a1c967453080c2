"""The budget ledger: charge before a step, refund what did not complete."""

from dataclasses import dataclass, field

from workflows.prices import PRICES


@dataclass
class BudgetLedger:
    spent: int = 0
    """Includes reservations, so that loans running side by side cannot overspend."""
    reserved: dict[str, dict[str, int]] = field(default_factory=dict)
    """Prices by permit key and step. The pair is the idempotency key of a charge."""

    def reserve(self, key: str, steps: list[str], budget: int) -> bool:
        """Charge for all of the steps or for none, and for each only once."""
        held = self.reserved.get(key, {})
        charges = {step: PRICES[step] for step in steps if step not in held}
        cost = sum(charges.values())
        if charges and self.spent + cost > budget:
            return False
        self.spent += cost
        self.reserved[key] = held | charges
        return True

    def settle(self, key: str, completed: list[str]) -> None:
        charges = self.reserved.pop(key, {})
        self.spent -= sum(price for step, price in charges.items() if step not in completed)

    def forfeit(self, key: str) -> None:
        """Keep the charges of a loan that vanished: its calls may have been made."""
        self.reserved.pop(key, None)
