"""Checking that nothing of a deleted tenant remains or goes on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tenantkit.checks.evidence import Evidence
from tenantkit.checks.offboarding.data import STORED, DataCheck
from tenantkit.checks.offboarding.deletion import Deletion, runs_at
from tenantkit.checks.offboarding.usual import Usual
from tenantkit.checks.owners import notes_on, place
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Severity, Verdict

SOMETHING_STORED = Evidence(
    STORED,
    "offboarding/no-evidence",
    "the tenant had stored nothing that could be read back, so its deletion proves nothing",
    "put `case.canary` in the data that a case stores, and list in `outside_stores` any store "
    "that tenantkit does not observe",
)
_RETENTION = "Temporal's own histories of a deleted tenant last until their retention period ends"


def check_deletion(
    trace: Trace, policy: Policy, deletion: Deletion, usual: Usual, *, may_raise: bool = False
) -> Verdict:
    """A deletion that raised has told its caller, so what it left is no violation.

    With `may_raise` the rule does not depend on it, and it only warns.
    """
    data = DataCheck(trace, policy, deletion, usual).verdict()
    findings = (*data.findings, *_work_left(trace, policy, deletion))
    notes = (_RETENTION, *data.notes, *notes_on(trace))
    verdict = replace(
        data, findings=findings, examined={"deletions": 1, **data.examined}, notes=notes
    )
    if verdict.status != "violated" and not (deletion.error and not may_raise):
        return verdict
    left = "".join(f"\n{finding.message}" for finding in findings if finding.fails)
    if deletion.error:
        severity: Severity = "warning" if may_raise else "inconclusive"
        message, detail = "delete_tenant raised an error", deletion.error + left
    elif deletion.is_cut_short:
        severity, detail = "inconclusive", left.strip()
        message = "the deletion's workflows were still at work when the suite stopped waiting"
    else:
        return verdict
    unfinished = Finding(
        "offboarding/unfinished", message, severity=severity, detail=detail, tenant=deletion.tenant
    )
    return replace(verdict, findings=(unfinished,))


def _work_left(trace: Trace, policy: Policy, deletion: Deletion) -> Iterator[Finding]:
    tenant, code = deletion.tenant, "offboarding/work-goes-on"
    runs = runs_at(trace, policy, deletion.after, tenant)
    runs += runs_at(trace, policy, deletion.later, tenant) if deletion.later else []
    for run in {run.workflow_type: run for run in reversed(runs)}.values():
        yield Finding(
            code,
            f"{run.workflow_type} is still running after {tenant} was deleted",
            places=(place("found", run, None, "open run"),),
            step=run.workflow_type,
            tenant=tenant,
        )
    for schedule in deletion.after.schedules:
        if schedule.tenant == tenant:
            state = "goes on" if schedule.is_active else "is stopped, but keeps its arguments"
            yield Finding(
                code,
                f"after {tenant} was deleted, its schedule {schedule.id} {state}",
                severity="violation" if schedule.is_active else "warning",
                likely="delete the schedule: ending its workflows does not stop the next one",
                step=schedule.workflow_type,
                tenant=tenant,
            )
    if deletion.after.lacks_schedules:
        yield Finding(
            "offboarding/no-evidence",
            "the platform makes schedules, and the time-skipping server has none",
            severity="inconclusive",
            likely="run this suite with --tenantkit-server dev",
        )
