"""After a fault, the stores hold what they do when the same cases run undisturbed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenantkit.checks.comparison import some_of
from tenantkit.checks.recovery.contents import (
    Contents,
    Record,
    Shelf,
    reaches,
    scheme_of,
    stored_at,
    stores_of,
    usual_values,
)
from tenantkit.checks.recovery.parts import is_number
from tenantkit.checks.recovery.survival import has_succeeded, survived
from tenantkit.checks.recovery.writes import IF_INTENDED, Shape, shape_of
from tenantkit.checks.steps import at_case
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Severity, Verdict


class Compared(NamedTuple):
    """What the stores show."""

    verdict: Verdict = Verdict("recovery")
    settled: Collection[Shape] = ()
    """The writes whose results were compared, so that nothing need be guessed from the calls."""


def is_comparable(trace: Trace) -> bool:
    """Whether stores were read after cases that all succeeded, with no step given up on."""
    started = (case for case in trace.cases if case.status != "refused")
    return bool(trace.inventories) and all(
        has_succeeded(case) and survived(trace, case) for case in started
    )


def compare_stores(clean: Sequence[Trace], trace: Trace, policy: Policy) -> Compared:
    """What differs among the clean runs is left out, and so is what may be repeated."""
    usual, now = [stored_at(one) for one in clean], stored_at(trace)
    schemes = {s for s, count in now.schemes.items() if all(u.schemes[s] == count for u in usual)}
    shelves = {s: None for one in (*usual, now) for s in one.shelves if s.scheme in schemes}
    # A store that `world` does not empty grows from run to run.
    steady = [s for s in shelves if len({len(one.on(s)) for one in usual}) == 1]
    unsure = {shelf.scheme for shelf in shelves.keys() - steady}
    varying = {shelf: usual[0].values(shelf) - usual_values(usual, shelf) for shelf in shelves}
    unsure |= {shelf.scheme for shelf, values in varying.items() if any(map(is_number, values))}
    judged = schemes - unsure

    runs = Counter((call.name, call.use) for call in trace.calls if call.ran)
    repeated = {name for (name, _), count in runs.items() if count > 1}
    may_repeat = repeated & policy.at_least_once.keys()
    findings = [
        finding
        for shelf in steady
        if not _may_write(may_repeat, shelf, trace)
        for finding in _differences(usual, now, shelf, trace)
    ]
    if repeated & policy.costs.keys():
        # The repeat of a paid step may rightly be charged for.
        findings = [replace(finding, severity="warning") for finding in findings]

    shown = [
        (shape_of(write), held.shows(write) and {*map(scheme_of, stores_of(write))} <= judged)
        for one, held in ((clean[0], usual[0]), (trace, now))
        for write in one.outside_calls
        if write.write
    ]
    settled = {shape for shape, _ in shown} - {shape for shape, is_shown in shown if not is_shown}
    notes = [f"{url} was not read back, because {why}" for url, why in now.unread.items()]
    if any(varying.values()):
        notes.append("left out: the stored data that also varies between clean runs")
    examined = {"stored records": sum(len(usual[0].on(shelf)) for shelf in steady)}
    return Compared(Verdict("recovery", tuple(findings), examined, tuple(notes)), settled)


def _may_write(steps: Collection[str], shelf: Shelf, trace: Trace) -> bool:
    """Any step may have written where none was seen to, as in a store that the adapter lists."""
    writers = {call.step for call in trace.outside_calls if call.write and reaches(call, shelf)}
    return bool(writers.intersection(steps) if writers else steps)


def _differences(
    usual: Sequence[Contents], now: Contents, shelf: Shelf, trace: Trace
) -> Iterator[Finding]:
    always, before, after = usual_values(usual, shelf), usual[0].on(shelf), now.on(shelf)
    lost = always - now.values(shelf)

    def finding(record: Record, code: str, says: str, likely: str, severity: Severity) -> Finding:
        cases = [case for case in trace.cases if case.tenant == record.owner] or trace.cases
        return Finding(
            f"recovery/{code}",
            f"{record.label} {says}",
            severity=severity,
            places=tuple(map(at_case, cases[:1])),
            likely=likely,
            tenant=record.owner,
        )

    def lacking_most() -> Record:
        return max(before, key=lambda record: len(lost.keys() & record.part.fields))

    counts = f"{len(after)} records there, against {len(before)} after a clean run"
    if len(after) < len(before):
        says = f"is missing, though the case succeeded: {counts}"
        yield finding(lacking_most(), "missing-effect", says, "", "violation")
    elif len(after) > len(before):
        copy = _copy_among(usual, now, shelf)
        extra = copy or max(after, key=lambda one: len(one.part.fields.keys() - always))
        is_repeat = bool(before) and (copy is not None or _is_written_again(trace, shelf))
        if is_repeat and not extra.part.may_be_log:
            likely = "an insert or append with no unique key, or with a new one in each attempt"
            says = f"was stored again: {counts}"
            yield finding(extra, "doubled-effect", says, likely + IF_INTENDED, "violation")
        else:
            likely = "harmless in a log of attempts. Otherwise give the record a unique key"
            says = f"is not in a clean run: {counts}"
            yield finding(extra, "unexpected-effect", says, likely + IF_INTENDED, "warning")
    if lost and len(after) >= len(before):
        paths = {path: None for r in before for v, path in r.part.fields.items() if v in lost}
        likely = "a retry that repeats an increment, or works from what the first attempt changed"
        says = f"differs from a clean run's in {some_of([*paths])}"
        yield finding(lacking_most(), "unexpected-effect", says, likely + IF_INTENDED, "violation")


def _copy_among(usual: Sequence[Contents], now: Contents, shelf: Shelf) -> Record | None:
    """A record that clean runs have too, but fewer times."""
    always = usual_values(usual, shelf)

    def steady(record: Record) -> frozenset[str]:
        return frozenset(value for value in record.part.fields if value in always)

    *clean, counts = (Counter(map(steady, one.on(shelf))) for one in (*usual, now))
    for record in now.on(shelf):
        if (same := steady(record)) and all(0 < one[same] < counts[same] for one in clean):
            return record
    return None


def _is_written_again(trace: Trace, shelf: Shelf) -> bool:
    writes = (call for call in trace.outside_calls if call.took_effect and reaches(call, shelf))
    attempts = {(call.use, call.attempt) for call in writes}
    return len(attempts) > len({use for use, _ in attempts})
