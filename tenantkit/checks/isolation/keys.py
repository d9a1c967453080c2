"""Each payload in a history went through the codec, with its own tenant's key."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from tenantkit.checks.evidence import Evidence, require
from tenantkit.checks.isolation.holdings import Holding
from tenantkit.model.answers import SHAPE_ERRORS
from tenantkit.model.history import Value
from tenantkit.model.ownership import is_telling
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant
from tenantkit.model.verdict import Finding, Severity, Verdict

_SEALED = Evidence(
    "sealed payloads", "isolation/no-evidence", "there were no payloads to check against `sealing`"
)
# Headers, search attributes and failure messages bypass the codec.
_MUST_BE_SEALED = ("input", "result", "memo")
_WORD = re.compile(r"[^\W_]+")
_HOLDS_AN_ID = re.compile("tenant|org|workspace|account|customer|owner", re.IGNORECASE)
_LONGEST_ID = 200

_Problem = tuple[str, Severity, str, str]
"""A code, its severity, what is wrong with the payload, and the likely cause."""


def check_keys(holdings: Sequence[Holding], policy: Policy) -> Verdict:
    """One finding for each kind of problem and each tenant, with how many payloads have it."""
    payloads = [
        (holding, value)
        for holding in holdings
        if holding.kind == "event"
        for value in holding.values
        if value.sealed is not None or (value.role in _MUST_BE_SEALED and value.data is not None)
    ]
    found: dict[tuple[str | None, _Problem], list[tuple[Holding, Value]]] = {}
    for holding, value in payloads:
        owner = policy.tenant(holding.tenant) if holding.tenant else None
        if problem := _problem(value, owner, policy):
            found.setdefault((holding.tenant, problem), []).append((holding, value))
    findings = [
        Finding(
            code,
            f"{len(alike)} of the {sum(h.tenant == tenant for h, _ in payloads)} payloads of "
            f"{tenant or 'shared workflows'} {what}",
            severity=severity,
            places=(alike[0][0].at("found", f"{alike[0][1].role} {alike[0][1].key}"),),
            likely=likely,
            step=alike[0][0].step,
            tenant=tenant,
        )
        for (tenant, (code, severity, what, likely)), alike in found.items()
    ]
    sealed = sum(value.sealed is not None for _, value in payloads)
    verdict = Verdict("isolation", tuple(findings), {"sealed payloads": sealed} if sealed else {})
    return require(verdict, _SEALED) if policy.sealing and not payloads else verdict


def _problem(value: Value, owner: Tenant | None, policy: Policy) -> _Problem | None:
    if value.sealed is None:
        likely = "a client or worker without the codec, or a codec that skips some payloads"
        unsealed: _Problem = (
            "isolation/unsealed",
            "violation",
            "did not go through the codec",
            likely,
        )
        return unsealed if policy.sealing else None
    if owner is None:
        return None
    metadata, key = dict(value.sealed), None
    if policy.sealing and policy.sealing.owner:
        try:
            key = policy.sealing.owner(metadata)
        except SHAPE_ERRORS:
            key = None
        if key is None:
            fields = ", ".join(metadata) or "none at all, or it is in storage that was not read"
            what = f"have metadata in which `sealing.owner` finds no owner: {fields}"
            return (
                "adapter/unmatched",
                "inconclusive",
                what,
                "return the key's tenant id from `sealing.owner`",
            )
        metadata = {"owner": str(key)}
    named = list(_named_in(metadata, policy))
    if policy.lineage(owner.name) & {*named}:
        return None
    if named:
        likely = "a codec that keeps the first caller's key: choose it by the serialization context"
        return "isolation/foreign-key", "violation", f"are sealed with {named[0]}'s key", likely
    if key is None:
        return None
    likely = "the codec falls back to a default key, or `sealing.owner` does not return a tenant id"
    return (
        "isolation/shared-key",
        "violation",
        f"are sealed with the key {key!r}, which belongs to no tenant",
        likely,
    )


def _named_in(metadata: Mapping[str, str], policy: Policy) -> Iterator[str]:
    """The tenants named as whole words in the metadata. `acme-2` does not also match `acme`."""
    for field, text in metadata.items():
        if (
            field in ("encoding", "messageType")
            or not text.isprintable()
            or len(text) > _LONGEST_ID
        ):
            continue
        words, taken = list(_WORD.finditer(text)), 0
        for number, first in enumerate(words):
            for last in reversed(words[number:]) if first.start() >= taken else ():
                any_id = text[first.start() : last.end()]
                is_whole_id = any_id == text and _HOLDS_AN_ID.search(field)
                tenant = policy.lists(any_id) and policy.tenant_or_organisation(any_id)
                if tenant and (is_telling(any_id) or is_whole_id):
                    taken = last.end()
                    yield tenant.name
                    break
