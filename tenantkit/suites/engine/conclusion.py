"""What only all of a rule's scenarios together can show: that it saw enough, and what failed."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator

from tenantkit.checks.declarations import always_raising, check_declarations, is_in_doubt
from tenantkit.checks.evidence import Evidence, require
from tenantkit.checks.registry import has_failed
from tenantkit.model.errors import NeedsTimeSkipping, UsageError
from tenantkit.model.fault import HARMLESS, SUGGESTIONS
from tenantkit.model.trace import CaseRecord, Trace
from tenantkit.model.verdict import Verdict, worst_status
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.engine.probes import went_through

__tracebackhide__ = True

Survey = Callable[[Lab], Awaitable[object]]
"""Takes cases down every path on which a suite's predicates should come true."""

ANY_TOPIC = "suite"
"""That of a user's own suite, whose evidence may be in any verdict."""
FAULTS = Evidence(
    "faults",
    "fault/never-fired",
    "no fault fired",
    "the case never runs an activity on a worker of the adapter's",
)
TWO_TENANTS = Evidence(
    "tenants served",
    "suite/no-clean-run",
    "no scenario had two tenants whose cases did not fail, so they hardly met",
    "correct the adapter's start(), or say in `concurrency.rejected` how a case is rejected",
    least=2,
)
CASES = Evidence("cases started", "suite/no-clean-run", "no case was started")


async def conclude(lab: Lab, topic: str, survey: Survey | None) -> None:
    """Add the rule's counts, and whatever its declarations and its evidence leave in doubt."""
    for name in sorted(lab.topics):
        lab.add(*await _on_declarations(lab, name, survey if name == topic else None))
    lab.name_unfired_faults()
    lab.add(_on_faults(lab, topic))
    if worst_status(lab.verdicts) == "held":
        own = [verdict for verdict in lab.verdicts if topic in (verdict.check, ANY_TOPIC)]
        seen = Verdict(topic, examined={**Verdict.merged(topic, own).examined, **_counts(lab)})
        lab.add(Verdict(topic, require(seen, CASES, *lab.evidence).findings))


def has_evidence(lab: Lab) -> bool:
    """Whether the scenarios so far show the least that the rule must see."""
    seen = Verdict.merged(ANY_TOPIC, [*lab.verdicts, _on_faults(lab, ANY_TOPIC)]).examined
    counts = Verdict(ANY_TOPIC, examined={**seen, **_counts(lab)})
    return not require(counts, CASES, *lab.evidence).findings


async def _on_declarations(lab: Lab, topic: str, survey: Survey | None) -> list[Verdict]:
    traces, is_surveyed = lab.traces, False
    if survey and not lab.is_violated and is_in_doubt(traces, lab.policy, topic):
        try:
            own, ended = await lab.run_once(("survey", topic), _to_the_end(survey))
            traces, is_surveyed = traces + own.traces, bool(ended)
        except NeedsTimeSkipping:
            pass
    if not lab.is_violated:
        for message in always_raising(traces, lab.policy, topic, on_every_path=is_surveyed):
            raise UsageError(message)
    verdict = check_declarations(traces, lab.policy, topic, on_every_path=is_surveyed)
    return [verdict] if verdict.findings or verdict.examined else []


def _to_the_end(survey: Survey) -> Callable[[Lab], Awaitable[bool]]:
    async def run(lab: Lab) -> bool:
        await survey(lab)
        return True

    return run


def _counts(lab: Lab) -> dict[str, int]:
    groups = [scenario.trace.cases for scenario in lab.scenarios]
    served = ({case.tenant for case in cases if went_through(case)} for cases in groups)
    return {
        "cases started": sum(map(len, groups)),
        "tenants served": max(map(len, served), default=0),
    }


def _on_faults(lab: Lab, topic: str) -> Verdict:
    traces = [scenario.trace for scenario in lab.scenarios]
    fired = sum(
        fault.kind not in SUGGESTIONS | HARMLESS for trace in traces for fault in trace.faults
    )
    hit = [case for trace in traces for case in _hit(trace)]
    failed = sum(map(has_failed, hit))
    notes = [f"{failed} of the {len(hit)} cases that a fault hit failed"] if failed else []
    calm = [case for trace in traces if not trace.faults for case in trace.cases]
    if unprovoked := sum(case.status == "failed" and has_failed(case) for case in calm):
        notes.append(f"{unprovoked} of the {len(calm)} cases with no fault failed")
    if unfired := lab.never_fired():
        notes.append(f"{len(unfired)} faults never fired, such as {unfired[0]!r}")
    return Verdict(
        topic,
        (),
        {"faults": fired, "cases failed": failed} if fired else {},
        tuple(notes),
    )


def _hit(trace: Trace) -> Iterator[CaseRecord]:
    """A fault that names no run, such as an outage, hits every case begun by then."""
    for case in trace.cases:
        runs = {run.run_id for run in trace.runs_of(case)}
        faults = (fault for fault in trace.faults if fault.kind not in HARMLESS)
        if any(f.run_id in runs if f.run_id else case.started <= f.time for f in faults):
            yield case
