"""A tenant's second case has the effects that it has when it is the first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenantkit.checks.destinations import finding_at, subject_of
from tenantkit.checks.recovery.contents import Contents, Shelf, usual_values
from tenantkit.checks.recovery.writes import shape_of, writes_of
from tenantkit.checks.steps import at_case
from tenantkit.model.outside import OutsideCall
from tenantkit.model.trace import CaseRecord, Trace
from tenantkit.model.verdict import Finding, Severity, Verdict

_CODE = "recovery/missing-effect"
_LIKELY = (
    "an idempotency key, a unique column or a 'done' mark that lacks the case's business key; "
    "harmless if it is meant to happen once for each tenant"
)


class Left(NamedTuple):
    """A scenario, and the effects or stored records that it left."""

    trace: Trace
    contents: Contents


def check_second_case(alone: Sequence[Left], both: Left, between: Contents) -> Verdict:
    """Judge the last of two cases by runs of it `alone`, and by what there was `between` them."""
    first, second = both.trace.cases
    lost = dict(_lost([one.contents for one in alone], between, both.contents, second.key))
    has_own = _has_changed(between, both.contents)
    # The workflow knew that it was not the first, and either said so or did the rest.
    is_knowing = _steps(both.trace) < _steps(alone[0].trace) and (
        has_own or second.outcome != alone[0].trace.cases[0].outcome
    )
    messages: dict[str, Severity] = {
        f"lacks {label}, which it has when it is the first": "violation"
        if (names_case or not has_own) and not is_knowing
        else "warning"
        for label, names_case in lost.items()
    }
    writes = writes_of(both.trace, second)
    is_unseen = any(write.took_effect and not both.contents.shows(write) for write in writes)
    # A store that `world` does not empty has the case's records from an earlier scenario.
    was_there = any(second.key in r.part.cases for on in between.shelves.values() for r in on)
    if between.shelves and not (lost or has_own or is_unseen or was_there):
        is_certain = not is_knowing and _is_swallowed(both.trace, first, second)
        messages["has no effect of its own"] = "violation" if is_certain else "warning"
    findings = [
        Finding(
            _CODE,
            f"{second.tenant}'s second case succeeded, but {message}",
            severity=severity,
            places=(at_case(second),),
            likely=_LIKELY,
            tenant=second.tenant,
        )
        for message, severity in messages.items()
    ]
    findings += _shared_keys(alone, both, first, second)
    records = sum(map(len, alone[0].contents.shelves.values()))
    return Verdict("recovery", tuple(findings), {"runs": 1, "effects": records + len(writes)})


def _lost(
    alone: Sequence[Contents], between: Contents, after: Contents, key: str
) -> Iterator[tuple[str, bool]]:
    """What depends on the case and is not there, and whether it names the case."""

    def naming(contents: Contents, shelf: Shelf) -> list[str]:
        return [record.label for record in contents.on(shelf) if key in record.part.cases]

    for shelf, records in alone[0].shelves.items():
        if any(
            len(one.on(shelf)) != len(records)
            or one.schemes[shelf.scheme] > after.schemes[shelf.scheme]
            for one in alone
        ):
            continue
        if len(naming(after, shelf)) < min(len(naming(one, shelf)) for one in alone):
            yield naming(alone[0], shelf)[0], True
        elif after.values(shelf) == between.values(shelf):
            own = usual_values(alone, shelf) - after.values(shelf)
            yield from [(r.label, False) for r in records if own.keys() & r.part.fields][:1]


def _has_changed(before: Contents, after: Contents) -> bool:
    return any(
        before.values(shelf) != after.values(shelf) or len(before.on(shelf)) != len(after.on(shelf))
        for shelf in {*before.shelves, *after.shelves}
    )


def _is_swallowed(trace: Trace, first: CaseRecord, second: CaseRecord) -> bool:
    """Whether the first case's idempotency key or mark is why the second did nothing."""
    before = [write for write in writes_of(trace, first) if write.took_effect]
    after = writes_of(trace, second)
    if any(write.took_effect for write in after):
        return False
    refused = (w for w in after if w.kind == "redis" or w.operation.startswith("INSERT"))
    is_refused = not {*map(shape_of, refused)}.isdisjoint(map(shape_of, before))
    # A lone row that is refused may be the tenant's own, which each case makes sure of.
    return any(write.key for write in before) or (is_refused and len(before) > len(after))


def _steps(trace: Trace) -> set[str]:
    return {call.name for call in trace.calls_of(trace.cases[-1])}


def _shared_keys(
    alone: Sequence[Left], both: Left, first: CaseRecord, second: CaseRecord
) -> Iterator[Finding]:
    """Requests that a service takes for repeats of the first case's."""
    earlier = {(w.key, w.path): w for w in writes_of(both.trace, first) if w.took_effect}
    keyed = (w for w in writes_of(both.trace, second) if w.key and w.kind == "http")
    for write in {(w.key, w.path): w for w in keyed if w.write == "adds"}.values():
        if before := earlier.get((write.key, write.path)):
            # A body may differ only by its time, so it must be the same whenever this case runs.
            is_other = _body(write) != _body(before) and all(
                (shape_of(write), _body(write))
                in ((shape_of(w), _body(w)) for w in writes_of(one.trace, one.trace.cases[0]))
                for one in alone
            )
            message = f"{second.tenant}'s two cases sent {subject_of(write)} under one idempotency "
            message += "key, with different data" if is_other else "key"
            yield finding_at(write, _CODE, message, _LIKELY, "violation" if is_other else "warning")


def _body(write: OutsideCall) -> list[str]:
    return [value.digest for value in write.values if value.key == "body"]
