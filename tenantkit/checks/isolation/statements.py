"""Each SQL statement is held to one tenant, and not by a setting that another step left behind."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence

from tenantkit.checks.declared import CLOSE, Declaration
from tenantkit.checks.destinations import finding_at
from tenantkit.model.outside import OutsideCall
from tenantkit.model.policy import Policy
from tenantkit.model.stored import Scoping
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Severity, Verdict

_Examined = Sequence[tuple[OutsideCall, Scoping]]


def check_statements(trace: Trace, policy: Policy) -> Verdict:
    """The part of the isolation check that is about how statements choose their rows."""
    examined = [(call, call.scoping) for call in trace.outside_calls if call.scoping]
    findings = {f.message: f for f in (*_unscoped(examined, policy), *_settings(examined, policy))}
    gaps = {f"in {call.step}, {scoping.gap}": None for call, scoping in examined if scoping.gap}
    return Verdict("isolation", tuple(findings.values()), notes=tuple(gaps))


def _unscoped(examined: _Examined, policy: Policy) -> Iterator[Finding]:
    for call, scoping in examined:
        is_declared = call.step in policy.filters_in_code and not call.write
        for table in scoping.unscoped:
            if not table.is_shared and not is_declared:
                verb = call.operation.partition(" ")[0]
                yield finding_at(
                    call,
                    "isolation/unscoped-statement",
                    f"{call.step}'s {verb} does not hold {table.collection} to one tenant",
                    "add the tenant column to its WHERE or its JOIN, or use row-level security",
                    "warning",
                )


def _settings(examined: _Examined, policy: Policy) -> Iterator[Finding]:
    left = {(c.destination, one.name): c for c, scoping in examined for one in scoping.leaves}
    # Policies that call a function may read any of them.
    left |= {(store, ""): call for (store, name), call in left.items() if "." in name}
    proved = False
    for call, scoping in examined:
        for one in scoping.relies_on:
            what = one.name or "its tenant"
            if one.tenant is not None and one.tenant not in policy.lineage(str(call.tenant)):
                message = f"{call.tenant}'s {call.step} ran with {what} still set to {one.tenant}"
            elif one.tenant is None and (setter := left.get((call.destination, one.name))):
                message = (
                    f"{call.step} does not set {what}, and {setter.step} leaves it set on a "
                    "connection that stays open"
                )
            else:
                continue
            proved = True
            yield _leftover(call, message, "violation")
    for (_, name), call in () if proved else left.items():
        if name:
            message = f"{call.step} leaves {name} set on a connection that stays open"
            yield _leftover(call, message, "warning")


def _leftover(call: OutsideCall, message: str, severity: Severity) -> Finding:
    likely = "set it in each transaction, with SET LOCAL or set_config(name, value, true)"
    return finding_at(call, "isolation/leftover-setting", message, likely, severity)


def declared_column(column: str) -> Declaration:
    """A `column:` locator, which some table that a step uses must have."""
    wanted = column.lower()

    def seen(trace: Trace) -> set[str]:
        scopings = (call.scoping for call in trace.outside_calls if call.scoping)
        names = {name.lower() for scoping in scopings for name in scoping.columns}
        return names | {name.partition(".")[2] for name in names}

    def matches(trace: Trace) -> bool:
        items = (item for inventory in trace.inventories for item in inventory.items)
        return wanted in seen(trace) or any(column in item.fields for item in items)

    def mistake(trace: Trace) -> str | None:
        close = difflib.get_close_matches(wanted, seen(trace), 1, CLOSE)
        return f"Did you mean 'column:{close[0]}'?" if close else None

    text = f"the locator 'column:{column}'"
    return Declaration(text, matches, mistake, had_its_chance=lambda trace: bool(seen(trace)))
