"""How findings and the line of progress name faults."""

from __future__ import annotations

from collections.abc import Sequence

from tenantkit.model.fault import Fault


def name_of(faults: Sequence[Fault]) -> str:
    """As the line of progress, and the list of what was not tried, name them."""
    return " and ".join(
        f"{f.kind} {f.step}"
        + (f" #{f.nth}" if f.nth != 1 else "")
        + (f", call {f.call}" if f.behaviour.at_call else "")
        for f in faults
    )


def as_code(faults: Sequence[Fault]) -> str:
    """The line that injects these faults, to paste into a test."""
    return f"kit.inject({', '.join(map(repr, faults))})"
