"""Where no store shows their results, the calls tell whether writes were duplicated or lost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tenantkit.checks.destinations import finding_at, subject_of
from tenantkit.checks.isolation.canaries import Canaries
from tenantkit.model.outside import OutsideCall, address_of
from tenantkit.model.policy import Policy
from tenantkit.model.refs import StepUse
from tenantkit.model.trace import CaseRecord, Trace
from tenantkit.model.verdict import Finding

Shape = tuple[str, str, str]
IF_INTENDED = "; if this is intended, list the step in `recovery.at_least_once`"


def writes_of(trace: Trace, case: CaseRecord) -> list[OutsideCall]:
    """The writes of a case's activities, in order, whether or not they took effect."""
    uses = {call.use for call in trace.calls_of(case)}
    return [c for c in trace.outside_calls if c.write and c.tenant and c.use in uses]


def repeated_writes(
    usual: Sequence[OutsideCall], now: Sequence[OutsideCall], policy: Policy, *, all_kinds: bool
) -> Iterator[Finding]:
    """Writes that one use of a step made more often than any use does in the clean run.

    Without `all_kinds`, unkeyed row and file writes are left to the adapter's `effects`.
    """
    most: dict[Shape, int] = {}
    for (shape, *_), writes in _by_use(usual).items():
        most[shape] = max(most.get(shape, 0), len(writes))
    for (shape, *_), writes in _by_use(now).items():
        again = _repeat_among(writes, most.get(shape, 0))
        if again is None or again.step in policy.at_least_once:
            continue
        if again.key and all(write.key for write in writes):
            message = f"{subject_of(again)} was repeated under a new idempotency key"
            likely = "a key that holds the attempt number or a fresh UUID" + IF_INTENDED
            yield finding_at(again, "recovery/doubled-effect", message, likely, "violation")
        elif again.write == "adds" and (all_kinds or again.kind == "http"):
            message = f"{subject_of(again)} was repeated with no idempotency key"
            likely = "harmless if the call only reads. Otherwise send the same key on every attempt"
            yield finding_at(
                again, "recovery/unkeyed-write", message, likely + IF_INTENDED, "warning"
            )


def missing_writes(
    clean: Sequence[Sequence[OutsideCall]], now: Sequence[OutsideCall], canaries: Canaries
) -> Iterator[Finding]:
    """Writes that every clean run makes, and that a case with the usual outcome never tried."""
    always = set.intersection(*({shape_of(w) for w in writes if w.took_effect} for writes in clean))
    lost = always - {shape_of(write) for write in now}
    for write in {shape_of(w): w for w in clean[0] if shape_of(w) in lost}.values():
        # A POST may only read, and a row may be a cache that another tenant has filled by now.
        is_sure = write.key or (write.kind == "sql" and any(canaries.within(write.values)))
        yield Finding(
            "recovery/missing-effect",
            f"the case reports its usual outcome, but {subject_of(write)} never happened",
            severity="violation" if is_sure else "warning",
            step=write.step,
            tenant=write.tenant,
        )


def shape_of(write: OutsideCall) -> Shape:
    """The parts of a write that are stable across scenarios: no port, folder or path."""
    host = address_of(write.destination).rpartition(":")[0]
    return write.step, write.operation, host


def _by_use(writes: Sequence[OutsideCall]) -> dict[tuple[Shape, StepUse], list[OutsideCall]]:
    """Group the writes that took effect by step use. Writes with the same key count once."""
    uses: dict[tuple[Shape, StepUse], dict[object, OutsideCall]] = {}
    for write in (write for write in writes if write.took_effect):
        use = uses.setdefault((shape_of(write), write.use), {})
        use.setdefault(
            (write.key, write.destination, write.path) if write.key else id(write), write
        )
    return {use: list(distinct.values()) for use, distinct in uses.items()}


def _repeat_among(writes: Sequence[OutsideCall], usual: int) -> OutsideCall | None:
    """Find a repeated write. A count is not proof, since a retry may resume partial work."""
    if len(writes) <= usual:
        return None
    earlier: dict[object, OutsideCall] = {}
    for write in writes:
        # If a step usually writes once, a second write is a repeat even if its body differs.
        content = "" if usual == 1 else write.digest
        first = earlier.setdefault((write.destination, write.path, content), write)
        if first is not write and (first.attempt != write.attempt or first.digest == write.digest):
            return write
    return None
