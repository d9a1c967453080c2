"""Checking that a deletion takes nothing from other tenants."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from tenantkit.checks.comparison import effects_of
from tenantkit.checks.evidence import Evidence
from tenantkit.checks.offboarding.deletion import (
    Deletion,
    items_at,
    runs_at,
    version_of,
)
from tenantkit.model.census import Census
from tenantkit.model.policy import Policy
from tenantkit.model.stored import Item
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict

HARMED = "offboarding/others-harmed"
SOMETHING_TO_LOSE = Evidence(
    "others' items and runs",
    "offboarding/no-evidence",
    "no other tenant had anything to lose",
    "put `case.canary` in the data that a case stores",
)

Losses = Counter[tuple[str, str, str]]
"""By the deleted tenant, the one that lost something, and what that was."""


def _belongings(
    trace: Trace, policy: Policy, census: Census, tenant: str
) -> Iterator[tuple[str, object]]:
    """Each thing's kind, in words, and what tells it from the rest of that kind."""
    for item in items_at(trace, census):
        if item.owner == tenant and not item.is_shared:
            yield _kind_of(item), version_of(item)
        elif tenant in item.canaries:  # The deletion may rightly rewrite what several are in.
            yield _kind_of(item), item.store
    for effect in effects_of(census, policy, tenant):
        yield "effects", effect.key
    for run in runs_at(trace, policy, census, tenant):
        yield f"open runs of {run.workflow_type}", run.workflow
    for schedule in census.schedules:
        if schedule.tenant == tenant and schedule.is_active:
            yield "schedules", schedule.id


def _kind_of(item: Item) -> str:
    return f"data in {item.collection or 'a store'}"


def losses_in(
    trace: Trace, policy: Policy, deletion: Deletion, others: Collection[str]
) -> tuple[Losses, int]:
    """What these tenants had before the deletion and not after, and how much they had."""
    losses, count = Losses(), 0
    for other in others:
        before = Counter(_belongings(trace, policy, deletion.before, other))
        lost = before - Counter(_belongings(trace, policy, deletion.after, other))
        # What it shared with the deleted tenant may now be its own, or have been split up.
        for item in items_at(trace, deletion.after):
            if other in item.canaries:
                del lost[_kind_of(item), item.store]
        losses.update((deletion.tenant, other, kind) for kind, _ in lost.elements())
        count += before.total()
    return losses, count


def check_losses(losses: Losses, examined: int) -> Verdict:
    """For the losses that do not also come about with no deletion."""
    findings = tuple(
        Finding(HARMED, f"{other} lost {kind} when {deleted} was deleted", tenant=other)
        for deleted, other, kind in losses
    )
    return Verdict("offboarding", findings, {SOMETHING_TO_LOSE.what: examined})
