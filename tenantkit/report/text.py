"""Findings and verdicts as plain text for a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tenantkit.model.errors import CheckFailed, Inconclusive
from tenantkit.model.verdict import NO_STEP, WRONG_START, Finding, Verdict, worst_status

# Control codes, and the marks that reverse the direction of text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_REPEATS_SHOWN = 5
_FOLLOWS_FROM = {
    "isolation/interference": "isolation/foreign-data",
    "recovery/outcome-changed": "isolation/foreign-data",
    "isolation/foreign-data": "isolation/foreign-identity",
    "isolation/foreign-credential": "isolation/foreign-destination",
    "residency/activity": "residency/workflow",
    "budget/overspent": "budget/undercounted",
    "concurrency/permit-leak": "concurrency/cap-exceeded",
    "isolation/identity-lost": "hang/workflow-task-failed",
    "isolation/unknown-tenant": "adapter/unmatched",
    "recovery/no-effects": "adapter/unmatched",
    "residency/unknown-tenant": "isolation/unknown-tenant",
    "fault/never-fired": "",
}
"""The first is to be expected beside the second. An empty one stands for any violation."""
_FOLLOW_A_WRONG_START = ("isolation/", "adapter/", "recovery/no-effects")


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


def gist_of(finding: Finding) -> str:
    """The message without its tenant and its figures, which vary for one cause."""
    tenant = rf"\b{re.escape(finding.tenant)}\b|" if finding.tenant else ""
    return finding.gist or re.sub(rf"{tenant}(?<= )\d[\d,.]*(?=[ ,]|$)", "", finding.message)


def cause_of(finding: Finding) -> tuple[str | None, ...]:
    """Equal for findings that one fix would most likely clear."""
    if finding.cause:
        return finding.code.partition("/")[0], finding.cause
    # A line that was worked out may be no more than the workflow's first.
    location = None if finding.lines else finding.location
    step = next((place.step for place in finding.places[-1:] if place.step), finding.step)
    return finding.code, step, location, None if step or location else finding.message


def is_vague(finding: Finding) -> bool:
    """Whether only its message tells its cause, so that any finding which reads alike covers it."""
    is_placed = finding.cause or finding.step or (finding.location and not finding.lines)
    return finding.cause == NO_STEP or not is_placed


def failures_by_cause(verdicts: Iterable[Verdict]) -> Iterator[list[Finding]]:
    """The failing findings of each cause, whichever checks found them. The telling one is first."""
    failing = [*dict.fromkeys(f for verdict in verdicts for f in verdict.findings if f.fails)]
    distinct = [*{(f.code, f.severity, f.tenant, f.step): f for f in failing[::-1]}.values()][::-1]
    start = next((finding for finding in failing if finding.cause == WRONG_START), None)
    alike = {(one.code, gist_of(one)): one for one in sorted(failing, key=is_vague)[::-1]}
    told = {f: alike[f.code, gist_of(f)] if is_vague(f) else f for f in failing}
    leads_from: dict[object, Finding] = {}
    for finding in failing:
        after_start = start and finding.code.startswith(_FOLLOW_A_WRONG_START)
        if other := start if after_start else _leading_to(finding, distinct):
            leads_from.setdefault(cause_of(told[finding]), told[other])
    by_cause: dict[object, list[Finding]] = {}
    for finding in failing:
        root, seen = told[finding], set()
        while (cause := cause_of(root)) in leads_from and cause not in seen:
            seen.add(cause)
            root = leads_from[cause]
        found = by_cause.setdefault(cause_of(root), [root])
        found += [] if finding is found[0] else [finding]
    for found in by_cause.values():
        codes = {finding.code for finding in found}
        yield sorted(found, key=lambda f: f is not start and _FOLLOWS_FROM.get(f.code) in codes)


def _leading_to(finding: Finding, failing: Sequence[Finding]) -> Finding | None:
    """None that is known to be of another tenant or step. A fault's step tells nothing."""
    code = _FOLLOWS_FROM.get(finding.code)
    step = None if finding.code.startswith("recovery/") else finding.step
    for other in () if code is None else failing:
        pairs = (finding.tenant, other.tenant), (step, other.step)
        agree = all(own == theirs or None in (own, theirs) for own, theirs in pairs)
        if agree and (other.code == code if code else other.severity == "violation"):
            return other
    return None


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
        last = one.places[-1] if one.places else None
        where = f"in {('' if last.run_id else last.subject) or last.workflow_id}" if last else ""
        at = f"at {' via '.join([one.location, *one.lines[1:2]])}" if one.location else ""
        message = one.message if one.code == first.code else f"{one.code}  {one.message}"
        return message, where, at, one.detail.partition("\n")[0]

    new = [fact for fact, old in zip(facts(finding), facts(first), strict=True) if fact != old]
    return "; ".join(filter(None, new)) or "once more"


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
