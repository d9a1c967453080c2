"""Findings and verdicts as plain text for a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from tenantkit.model.verdict import Finding, Verdict

# Control codes, and the marks that reverse the direction of text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SHOWN_PER_CODE = 3


def printable(text: str) -> str:
    """One line in which a user's text cannot move the cursor, change colour or fake a line."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def describe_examined(examined: Mapping[str, int]) -> str:
    """Such as `2 tenants, 14 payloads`."""
    return ", ".join(f"{count} {what}" for what, count in examined.items())


def format_finding(finding: Finding, *, checked: str = "", rerun: str = "") -> str:
    """The finding's code and message, then one labelled line per fact."""
    rows = []
    width = max((len(place.workflow_id) for place in finding.places), default=0)
    for place in finding.places:
        event = "" if place.event_id is None else f"event {place.event_id}"
        rows.append((place.label, f"{place.workflow_id:<{width}}  {event:<9} {place.what}"))
    rows += [
        ("at", finding.location or ""),
        ("checked", checked),
        ("likely", finding.likely),
        ("rerun", rerun),
    ]
    lines = [f"{finding.code}  {finding.message}"]
    lines += [f"  {label:<8} {text}".rstrip() for label, text in rows if text]
    lines += [f"    {line}" for line in finding.detail.splitlines()]
    return "\n".join(map(printable, lines))


def format_failures(verdicts: Iterable[Verdict], *, rerun: str = "") -> str:
    """Every failing finding. A code that repeats shows its first few and a count."""
    blocks = []
    for verdict in verdicts:
        by_code: dict[str, list[Finding]] = {}
        for finding in verdict.findings:
            if finding.fails:
                by_code.setdefault(finding.code, []).append(finding)
        checked = describe_examined(verdict.examined)
        for code, findings in by_code.items():
            shown = findings[:_SHOWN_PER_CODE]
            blocks += [format_finding(f, checked=checked, rerun=rerun) for f in shown]
            if len(findings) > len(shown):
                blocks.append(f"… and {len(findings) - len(shown)} more of {code}")
    return "\n\n".join(blocks)


def format_verdict(verdict: Verdict) -> str:
    """One line for the verdict, and one for each note."""
    lines = [f"{verdict.status:<12} {verdict.check:<12} {describe_examined(verdict.examined)}"]
    lines += [f"{'':<25} {note}" for note in verdict.notes]
    return "\n".join(printable(line.rstrip()) for line in lines)
