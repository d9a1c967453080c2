"""A credential that is one tenant's when each runs alone is used for no other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tenantkit.checks.destinations import finding_at, flows_of, subject_of
from tenantkit.model.outside import OutsideCall
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict


class _Use(NamedTuple):
    tenant: str
    part: str
    digest: str
    call: OutsideCall


def used_for_several(traces: Iterable[Trace], policy: Policy) -> set[str]:
    """The digests of the credentials that served more than one tenant."""
    tenants = defaultdict(set)
    for use in (use for trace in traces for use in _uses(trace, policy)):
        tenants[use.digest].add(use.tenant)
    return {digest for digest, names in tenants.items() if len(names) > 1}


def check_logins(alone: Mapping[str, Sequence[Trace]], trace: Trace, policy: Policy) -> Verdict:
    """Judge a scenario by the credentials that each tenant uses in all its runs `alone`."""
    runs = {name: [list(_uses(one, policy)) for one in traces] for name, traces in alone.items()}
    ever = {name: [use for run in own for use in run] for name, own in runs.items()}
    always = {
        name: set.intersection(*({use.digest for use in run} for run in own))
        for name, own in runs.items()
    }
    users: dict[str, set[str]] = defaultdict(set)
    for name, uses in ever.items():
        for use in uses:
            users[use.digest].add(name)

    findings: dict[object, Finding] = {}
    for use in _uses(trace, policy):
        owners = users[use.digest]
        is_steady = all(use.digest in always[owner] for owner in owners)
        if is_steady and _is_foreign(owners, use.tenant, policy):
            # With none of its own there, it may be the platform's, on a path that few cases take.
            own = (one for one in ever.get(use.tenant, ()) if one.call.step == use.call.step)
            if any(one.part == use.part for one in own):
                findings.setdefault((use.tenant, use.call.step), _finding(use, owners))
    return Verdict("isolation", tuple(findings.values()))


def _uses(trace: Trace, policy: Policy) -> Iterator[_Use]:
    """A call that no tenant's activity made is for the tenants whose data it carries."""
    if any(call.credentials for call in trace.outside_calls):
        for flow in flows_of(trace, policy):
            call = flow.call
            for tenant in () if flow.is_shared else [call.tenant] if call.tenant else flow.data:
                yield from (_Use(tenant, part, digest, call) for part, digest in call.credentials)


def _is_foreign(owners: set[str], user: str, policy: Policy) -> bool:
    """Whether they are one tenant, or of one organisation, that the user is no part of."""
    if not owners or owners & policy.lineage(user):
        return False
    return bool(set.intersection(*map(policy.lineage, owners)) - policy.lineage(user))


def _finding(use: _Use, owners: set[str]) -> Finding:
    message = (
        f"{use.tenant}'s {subject_of(use.call)} used the {use.part} that belongs to "
        f"{' and '.join(sorted(owners))} when each tenant runs alone"
    )
    return finding_at(
        use.call, "isolation/foreign-credential", message, "", "violation", use.tenant, use.part
    )
