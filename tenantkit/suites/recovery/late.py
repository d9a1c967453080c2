"""Timed-out attempts that do their work only once the case has closed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tenantkit.checks.recovery.survival import survived
from tenantkit.model.fault import Fault
from tenantkit.model.verdict import Verdict
from tenantkit.suites.engine.fault_names import as_code, name_of
from tenantkit.suites.engine.grouping import sweep_in_groups
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.engine.ledger import Keep
from tenantkit.suites.engine.sweep import Unit
from tenantkit.suites.recovery.trial import run_together, trial

__tracebackhide__ = True

_CHANGES = ("recovery/doubled-effect", "recovery/missing-effect", "recovery/unexpected-effect")
_UNFENCED = (
    "an attempt that was stalled for the rest of its case still writes. If that can happen here, "
    "make the write depend on the state that it expects"
)


async def sweep_late_attempts(lab: Lab) -> None:
    """Few platforms guard every write against so long a stall, so a change only warns."""
    if lab.is_violated or not lab.has("effects"):
        return
    clean = await lab.baseline(lab.tenants[0])
    closed = {run.workflow for run in clean.trace.runs if run.status == "completed"}
    lasting = {call.name for call in clean.uses if call.workflow not in closed}
    steps = {*clean.retried_steps} - lasting
    faults = [f for f in clean.faults("land-late") if f.step in steps]
    with lab.off_the_graph():
        await sweep_in_groups(lab, [faults], _alone, _together)


def _alone(fault: Fault) -> Unit[object]:
    return Unit(name_of([fault]), partial(_together, [fault]), step=str(fault.step))


async def _together(faults: Sequence[Fault], lab: Lab) -> dict[Fault, None] | None:
    tenants, when = lab.tenants[:1], as_code(faults) if faults else "with no fault"
    with lab.apart(Keep.EVERYTHING, edit=_as_warnings) as own:
        own.counts_baselines = False
        async with trial(own, tenants, when=when, faults=faults, counts_ledgers=False) as kit:
            await run_together(own, kit, tenants)
            await kit.settle()
    fired = dict.fromkeys(f for f in faults if f not in own.scenarios[-1].unfired)
    return fired if survived(kit.trace, kit.trace.cases[0]) else None


def _as_warnings(verdict: Verdict) -> Verdict:
    """What a timeout alone brings about, the other sweeps have shown."""
    if verdict.check != "recovery":
        return verdict
    changes = (finding for finding in verdict.findings if finding.code in _CHANGES)
    warnings = (replace(finding, severity="warning", likely=_UNFENCED) for finding in changes)
    return replace(verdict, findings=tuple(warnings))
