"""What one tenant learns by using the platform's entry points on another's case."""

from __future__ import annotations

from collections.abc import Iterator

from tenantkit.model.policy import Policy
from tenantkit.model.trace import Message, Trace
from tenantkit.model.verdict import Finding, Place, Verdict


def check_access(trace: Trace, policy: Policy) -> Verdict:
    """No outsider is handed a query's answer, even one without a canary in it."""
    attempts = [said for said in trace.messages if said.kind == "action" and said.probe]
    findings = [finding for attempt in attempts for finding in _handed_over(attempt, trace)]
    return Verdict("isolation", tuple(findings), {"requests across tenants": len(attempts)})


def check_entry_points(trace: Trace) -> Verdict:
    """An entry point that refuses even the owner proves nothing by refusing others."""
    own = [said for said in trace.messages if said.kind == "action" and not said.probe]
    working = {said.name for said in own if said.error is None}
    findings = {
        said.name: Finding(
            "isolation/entry-point-unproven",
            f"{said.name} fails even for the case's own tenant: {said.error}",
            severity="inconclusive",
            likely="correct that entry of the adapter's act_as",
        )
        for said in own
        if said.name not in working
    }
    if not own:
        message = "the adapter's act_as names no entry point"
        findings[""] = Finding("isolation/entry-point-unproven", message, severity="inconclusive")
    return Verdict("isolation", tuple(findings.values()), {"entry points": len(working)})


def _handed_over(attempt: Message, trace: Trace) -> Iterator[Finding]:
    # A gateway may query a run in order to authorise, so only what it passes on counts.
    given = [value.data for value in attempt.values if value.role == "result" and value.data]
    for query in trace.messages:
        is_theirs = query.kind == "query" and query.probe and query.tenant == attempt.tenant
        same_run = (query.namespace, query.workflow_id) == (attempt.namespace, attempt.workflow_id)
        if (
            is_theirs
            and same_run
            and any(v.role == "result" and v.data in given for v in query.values)
        ):
            yield Finding(
                "isolation/foreign-access",
                f"{attempt.tenant} read another tenant's run through {attempt.name}",
                places=(
                    Place("found", query.workflow_id, query.run_id, None, f"query {query.name}"),
                ),
                likely="the entry point takes a workflow id without checking whose it is",
            )
            return
