"""What one tenant learns by using the platform's entry points on another's case."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from tenantkit.checks.evidence import Evidence, require
from tenantkit.model.ownership import is_telling
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Message, Trace
from tenantkit.model.verdict import Finding, Place, Verdict

_UNPROVEN = "isolation/entry-point-unproven"
REQUESTS = Evidence(
    "requests across tenants",
    _UNPROVEN,
    "no entry point was tried",
    "return at least one entry point from the adapter's act_as()",
)


def check_access(trace: Trace, policy: Policy) -> Verdict:
    """Check that no other tenant gets a query's result or the owner's id, canary or not."""
    attempts = [message for message in trace.messages if message.kind == "action" and message.probe]
    findings = {
        (attempt.name, attempt.tenant): finding
        for attempt in reversed(attempts)
        for finding in (*_owner_shown(attempt, trace, policy), *_handed_over(attempt, trace))
    }
    examined = {"requests across tenants": len(attempts)}
    return require(Verdict("isolation", tuple(findings.values()), examined), REQUESTS)


def check_entry_points(trace: Trace) -> Verdict:
    """Check that each entry point works for the owner, or rejecting others proves nothing."""
    own = [message for message in trace.messages if message.kind == "action" and not message.probe]
    working = {message.name for message in own if message.error is None}
    failing = {
        message.name: message.error for message in reversed(own) if message.name not in working
    }
    errors = "; ".join(f"{name}: {error}" for name, error in failing.items())
    each_works = Evidence(
        "entry points",
        _UNPROVEN,
        f"an entry point fails even for the case's own tenant: {errors or 'there is none'}",
        "correct that entry of the adapter's act_as",
        least=len(working) + len(failing) or 1,
    )
    return require(Verdict("isolation", (), {"entry points": len(working)}), each_works)


def _answers(attempt: Message) -> list[Any]:
    return [value.data for value in attempt.values if value.role == "result" and value.data]


def _handed_over(attempt: Message, trace: Trace) -> Iterator[Finding]:
    # A gateway may query a run in order to authorise, so only what it passes on counts.
    given = _answers(attempt)
    for query in trace.messages:
        is_theirs = query.kind == "query" and query.probe and query.tenant == attempt.tenant
        same_run = query.workflow == attempt.workflow
        if (
            is_theirs
            and same_run
            and any(v.role == "result" and v.data in given for v in query.values)
        ):
            what = f"query {query.name}"
            where = Place("found", query.workflow_id, query.run_id, None, what, step=query.name)
            yield _foreign(attempt, "read another tenant's run", where)
            return


def _owner_shown(attempt: Message, trace: Trace, policy: Policy) -> Iterator[Finding]:
    cases = (case for case in trace.cases if case.workflow == attempt.workflow)
    owner = next((policy.tenant(case.tenant) for case in cases), None)
    fields = {spec.rpartition(".")[2] for spec in policy.tenant_of if isinstance(spec, str)}
    for field, leaf in _leaves(_answers(attempt), ""):
        # The caller supplied the workflow id, so echoing it reveals nothing.
        text = str(leaf).replace(attempt.workflow_id, "")
        if owner and _names(
            text, owner, policy, is_id=field in fields or "tenant" in field.lower()
        ):
            where = Place("found", attempt.workflow_id, "", None, f"{attempt.name} {field}".strip())
            yield _foreign(attempt, f"learned that a case belongs to {owner.name}", where)
            return


def _names(text: str, owner: Tenant, policy: Policy, *, is_id: bool) -> bool:
    if is_id and policy.tenant(text) is owner:
        return True
    telling = [re.escape(i) for i in owner.all_ids if is_telling(i)]
    return any(re.search(rf"(?<![\w-]){i}(?![\w-])", text) for i in telling)


def _leaves(data: Any, field: str) -> Iterator[tuple[str, Any]]:
    if isinstance(data, dict):
        yield from (leaf for key, item in data.items() for leaf in _leaves(item, key))
    elif isinstance(data, list):
        yield from (leaf for item in data for leaf in _leaves(item, field))
    else:
        yield field, data


def _foreign(attempt: Message, did: str, where: Place) -> Finding:
    return Finding(
        "isolation/foreign-access",
        f"{attempt.tenant} {did} through {attempt.name}",
        places=(where,),
        step=attempt.name,
        cause=attempt.name,
        tenant=attempt.tenant,
    )
