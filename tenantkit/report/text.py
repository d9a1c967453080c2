"""Findings and verdicts as plain text for a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from tenantkit.model.errors import CheckFailed, Inconclusive
from tenantkit.model.verdict import Finding, Place, Verdict, worst_status
from tenantkit.report.grouping import failures_by_cause

# Control codes, and the marks that reverse the direction of text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_REPEATS_SHOWN = 5


def printable(text: str) -> str:
    """One line in which a user's text cannot move the cursor, change colour or fake a line."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def describe_examined(examined: Mapping[str, int]) -> str:
    """Such as `2 tenants, 14 payloads`."""
    return ", ".join(f"{count} {what}" for what, count in examined.items())


def format_finding(finding: Finding, *, rerun: str = "") -> str:
    """The finding's code and message, then one labelled line per fact."""
    rows = []
    width = max((len(place.workflow_id) for place in finding.places), default=0)
    for place in finding.places:
        event = "" if place.event_id is None else f"event {place.event_id}"
        rows.append((place.label, f"{place.workflow_id:<{width}}  {event:<9} {place.what}"))
    rows += [
        ("at", finding.location or ""),
        ("via", ", ".join(finding.lines[1:])),
        ("held in", ", ".join(finding.variables)),
        ("scope", _scope(finding)),
        ("likely", finding.likely),
        ("rerun", rerun),
    ]
    lines = [f"{finding.code}  {finding.message}"]
    lines += [f"  {label:<8} {text}".rstrip() for label, text in rows if text]
    lines += [f"    {line}" for line in finding.detail.splitlines()]
    return "\n".join(map(printable, lines))


def _scope(finding: Finding) -> str:
    """As a `KnownDefect` takes them."""
    parts = {"step": finding.step, "tenant": finding.tenant}
    return ", ".join(f"{name}={value!r}" for name, value in parts.items() if value)


def format_cause(first: Finding, others: Sequence[Finding]) -> str:
    """One finding in full, with a line for each further one."""
    lines = [format_finding(first)]
    # One of each other code comes first, so that none is among those that are only counted.
    unlike = {other.code: other for other in reversed(others) if other.code != first.code}
    listed = (*unlike.values(), *others)
    repeats = list(dict.fromkeys(_how_it_differs(other, first) for other in listed))
    lines += [printable(f"  {'also':<8} {line}") for line in repeats[:_REPEATS_SHOWN]]
    if len(repeats) > _REPEATS_SHOWN:
        lines.append(f"  … and {len(repeats) - _REPEATS_SHOWN} more of this cause")
    return "\n".join(lines)


def format_failures(verdicts: Sequence[Verdict], *, rerun: str = "", counts: bool = True) -> str:
    """Each distinct cause of failure, and then once what was checked and how to run it again."""
    blocks = [format_cause(first, others) for first, *others in failures_by_cause(verdicts)]
    failed = (verdict for verdict in verdicts if counts and verdict.status != "held")
    rows = dict.fromkeys(("checked", describe_examined(verdict.examined)) for verdict in failed)
    lines = [printable(f"  {label:<8} {text}") for label, text in [*rows, ("rerun", rerun)] if text]
    return "\n\n".join(filter(None, [*blocks, "\n".join(lines)])) if blocks else ""


def _how_it_differs(finding: Finding, first: Finding) -> str:
    def facts(one: Finding) -> tuple[str, ...]:
        where = f"in {_whereabouts(one.places[-1])}" if one.places else ""
        at = f"at {' via '.join([one.location, *one.lines[1:2]])}" if one.location else ""
        message = one.message if one.code == first.code else f"{one.code}  {one.message}"
        return message, where, at, one.detail.partition("\n")[0]

    new = [fact for fact, old in zip(facts(finding), facts(first), strict=True) if fact != old]
    return "; ".join(filter(None, new)) or "once more"


def _whereabouts(place: Place) -> str:
    """What is in no run, such as an effect, goes by its own name."""
    return place.subject if place.subject and not place.run_id else place.workflow_id


def format_verdict(verdict: Verdict) -> str:
    """One line for the verdict, and one for each note and each warning."""
    warnings = (f"warning {f.code}  {f.message}" for f in verdict.findings if not f.fails)
    lines = [f"{verdict.status:<12} {verdict.check:<12} {describe_examined(verdict.examined)}"]
    lines += [f"{'':<25} {note}" for note in dict.fromkeys([*verdict.notes, *warnings])]
    return "\n".join(printable(line.rstrip()) for line in lines)


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts `tenant-2` before `tenant-10`."""
    parts = re.split(r"(\d+)", name)
    return [(len(part) * (position % 2), part) for position, part in enumerate(parts)]


def raise_unless_held(verdicts: Iterable[Verdict], rerun: str = "") -> None:
    """Raise `CheckFailed`, or `Inconclusive` if nothing was actually violated."""
    __tracebackhide__ = True
    failed = [verdict for verdict in verdicts if verdict.status != "held"]
    if failed:
        error = CheckFailed if worst_status(failed) == "violated" else Inconclusive
        raise error(format_failures(failed, rerun=rerun), failed)
