"""Results of many histories as text, with identical failures grouped."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tenantkit.histories.result import HistoryResult
from tenantkit.model.verdict import Finding
from tenantkit.report.text import format_finding, printable

_EXAMPLES = 3
_MAX_GROUPS = 200
_MAX_NOTES = 20
_SET_ASIDE = "not replayed"
_GENERATED_ID = re.compile(r"[0-9a-f]{8}[0-9a-f-]*")


@dataclass
class Group:
    """Histories with the same finding."""

    finding: Finding
    sources: list[str] = field(default_factory=list)
    count: int = 0
    is_unreadable: bool = False
    leads: bool = False
    """Whether it says what no history covers, which is listed before all else."""


class Summary:
    """Gathers results in bounded memory."""

    def __init__(self) -> None:
        self.groups: dict[tuple[object, ...], Group] = {}
        self._ungrouped = 0
        self._statuses: Counter[str] = Counter()
        self._notes: Counter[str] = Counter()
        self._exit_statuses: set[int] = set()
        self._events = 0
        self._verified: int | None = None

    def add(self, result: HistoryResult) -> list[Finding]:
        """Count one result, and give those of its findings that are the first of their kind."""
        first_seen = []
        if result.is_history:
            self._statuses[_SET_ASIDE if result.is_set_aside else result.status] += 1
        self._exit_statuses.add(result.exit_status)
        self._events += result.events
        if result.verified is not None:
            self._verified = (self._verified or 0) + result.verified
        for note in result.notes:
            if note in self._notes or len(self._notes) < _MAX_NOTES:
                self._notes[note] += 1
        by_key: dict[tuple[object, ...], Finding] = {}
        for finding in result.findings:
            message = _GENERATED_ID.sub("", finding.gist or finding.message)
            key = finding.code, finding.severity, finding.location, result.workflow_type, message
            by_key.setdefault(key, finding)
        for group_key, finding in by_key.items():
            # Warnings must not crowd out what fails the run.
            room = _MAX_GROUPS * (2 if finding.severity == "violation" else 1)
            if group_key not in self.groups and len(self.groups) >= room:
                self._ungrouped += 1
                continue
            first = Group(finding, is_unreadable=result.status == "unreadable")
            first.leads = not result.is_history and finding.severity == "inconclusive"
            group = self.groups.setdefault(group_key, first)
            first_seen += [finding] if group is first else []
            group.count += 1
            if len(group.sources) < _EXAMPLES:
                group.sources.append(result.source)
        return first_seen

    @property
    def exit_status(self) -> int:
        """A failing finding outranks something that could not be checked."""
        return 1 if 1 in self._exit_statuses else max(self._exit_statuses, default=0)

    @property
    def has_only_set_aside(self) -> bool:
        """Whether there were histories, and replay skipped all of them."""
        return list(self._statuses) == [_SET_ASIDE]

    def blocks(self) -> Iterator[str]:
        """Each group, failures last so that they stay on screen; then the notes and totals."""
        order = ("warning", "inconclusive", "violation")
        groups = sorted(self.groups.values(), key=lambda g: order.index(g.finding.severity))
        for group in sorted(groups, key=lambda group: not group.leads):
            # Each unreadable file has had its own line.
            if not group.is_unreadable:
                yield _format_group(group)
        lines = [f"note: {note} ({_histories(count)})" for note, count in self._notes.items()]
        if self._ungrouped:
            lines.append(f"{self._ungrouped} more findings are listed by --format json")
        yield "\n".join(map(printable, [*lines, self._totals()]))

    def _totals(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in sorted(self._statuses.items()))
        events = f"{self._events} events"
        if self._verified is not None:
            events = f"verified {self._verified} of {events}"
        return f"{_histories(self._statuses.total())}: {counts or 'none in this shard'}; {events}"


def format_unreadable(result: HistoryResult) -> str:
    """The file, what is wrong and where, and the remedy."""
    return "\n".join(
        f"{printable(f'{finding.code}  {result.source}: {finding.message}')}\n"
        f"  likely   {finding.likely}"
        for finding in result.findings
    )


def format_result(result: HistoryResult) -> str:
    """Every finding of one history in full."""
    if result.status == "unreadable":
        return format_unreadable(result)
    return "\n\n".join(_format_group(Group(f, [result.source], 1)) for f in result.findings)


def _format_group(group: Group) -> str:
    finding = group.finding
    if not finding.fails:
        finding = replace(finding, message=f"{finding.message} (warning)")
    headline, _, rest = format_finding(finding).partition("\n")
    where = ", ".join(group.sources)
    if group.count > len(group.sources):
        where += f" and {group.count - len(group.sources)} more"
    if group.count > 1:
        where = f"{_histories(group.count)}: {where}"
    return "\n".join(filter(None, [headline, printable(f"  in       {where}"), rest]))


def _histories(count: int) -> str:
    return "1 history" if count == 1 else f"{count} histories"
