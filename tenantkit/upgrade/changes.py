"""What changed in the workflow code of two revisions, and which of it no history reached."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tenantkit.model.verdict import Finding
from tenantkit.upgrade.lines import Point
from tenantkit.upgrade.patches import answers_of, removed_patches
from tenantkit.upgrade.source.data_files import changed_data
from tenantkit.upgrade.source.definitions import (
    DYNAMIC,
    Definition,
    Definitions,
    kept_beside_tests,
    successors,
)
from tenantkit.upgrade.source.difference import Change, Difference
from tenantkit.upgrade.source.reach import Reach, Reader
from tenantkit.upgrade.source.tree import Symbol

UNREACHED = "upgrade/unreached"


@dataclass(frozen=True)
class _Entries:
    """Where a replay enters one revision's code."""

    reader: Reader
    classes: list[Symbol]
    methods: list[Symbol]

    def reach(self, answers: Mapping[str, bool]) -> Reach:
        return Reach(self.reader, self.classes, self.methods, answers)


class Changes:
    """Compares two copies of a repository by reading them.

    `with_drift` also counts a change to a step's options or a run's result, which strands no run.
    """

    def __init__(self, old: Path, new: Path, *, with_drift: bool = False) -> None:
        before = Definitions(old)
        self._old = Reader(before, with_drift=with_drift)
        self._new = Reader(Definitions(new, like=before), with_drift=with_drift)
        self._changes: list[tuple[str | None, Change]] = []
        """Each with its workflow type, or with None if it is in an interceptor."""
        self._others: list[tuple[str | None, Finding]] = []
        """Those that no replay can settle."""
        self._types: set[str] = set()
        for workflow in before.workflows:
            for successor in successors(workflow, self._new.code.workflows)[:1]:
                self._compare_workflows(workflow, successor)
        for pair in kept_beside_tests(before, self._new.code):
            self._compare_workflows(*pair)
        was, now = (
            _Entries(one, one.code.interceptors, one.intercepting())
            for one in (self._old, self._new)
        )
        self._compare(None, was, now, {})
        self.files = {change.function.module.path for _, change in self._changes}
        """The files of the new copy whose lines have to be traced."""

    def findings(
        self, ran: Mapping[str, Collection[Point]], *, unaffected: Collection[str] = ()
    ) -> list[Finding]:
        """What the replays leave open, given the lines of the new code that they ran.

        `unaffected` names the workflow types whose runs never meet the new code.
        """
        affected: set[str | None] = {name for name in self._types if name not in unaffected}
        affected |= {None} if affected else set()
        lines = {file: set(ran.get(file, ())) for file in self.files}
        missed = [
            change
            for name, change in self._changes
            if name in affected and not _is_reached(change, lines[change.function.module.path])
        ]
        missed.sort(key=lambda one: (one.function.module.path, one.step.shown.start))
        by_function = itertools.groupby(missed, lambda one: one.function)
        unreached = [
            _unreached(stretch, lines[function.module.path])
            for function, changes in by_function
            for stretch in _stretches(list(changes), lines[function.module.path])
        ]
        others = [finding for name, finding in self._others if name in affected]
        return list(dict.fromkeys([*unreached, *self._unreadable(), *others]))

    def _compare_workflows(self, old: Definition, new: Definition) -> None:
        """No old run has used a new handler, so only those of both revisions are entries."""
        self._types.add(old.name)
        before, after = self._old.entries(old), self._new.entries(new)
        pairs = {now.symbol: was.symbol for was in before for now in _takers(was, after)}
        pairs |= {now.symbol: was.symbol for now in after for was in _takers(now, before)}
        was = _Entries(self._old, [old.symbol], list(pairs.values()))
        self._compare(old.name, was, _Entries(self._new, [new.symbol], list(pairs)), pairs)

    def _compare(
        self, name: str | None, old: _Entries, new: _Entries, pairs: Mapping[Symbol, Symbol]
    ) -> None:
        was, now = old.reach({}), new.reach({})
        patches = was.patches(), now.patches()
        self._others += [(name, one) for one in removed_patches(name, *patches)]
        if answers := answers_of(*patches):
            was, now = old.reach(answers), new.reach(answers)
        files = changed_data(self._old.code.tree, self._new.code.tree, now)
        self._others += [(name, _unread(file)) for file in files]
        self._changes += [(name, change) for change in Difference(was, now, pairs).changes()]

    def _unreadable(self) -> Iterator[Finding]:
        old, new = self._old.code.tree, self._new.code.tree
        for path, line in sorted((old.unreadable | new.unreadable).items()):
            if path in new.files and old.source(path) != new.source(path):
                where = "" if path in new.unreadable else " at the base"
                yield Finding(
                    UNREACHED,
                    f"{path} changed and does not parse{where}, so its changes are unknown",
                    severity="inconclusive",
                    location=f"{path}:{line}",
                    likely="correct its syntax, or run tenantkit on the project's own Python",
                )


def _takers(entry: Definition, among: list[Definition]) -> list[Definition]:
    """The other revision's methods that get this one's calls."""
    dynamic = [one for one in among if (one.kind, one.name) == (entry.kind, DYNAMIC)]
    return successors(entry, among) or dynamic


def _unread(file: str) -> Finding:
    return Finding(
        UNREACHED,
        f"{file} changed, workflow code may read it, and no history shows which parts it uses",
        severity="inconclusive",
        location=f"{file}:1",
        likely="keep the old data for old runs, behind `workflow.patched()`. If it leaves the "
        f"steps of every open run as they were, give --accept-unreached {file}",
    )


def _is_reached(change: Change, ran: set[Point]) -> bool:
    step = change.step
    if change.is_lost_branch or ran.isdisjoint(step.lines):
        return False
    if step.extent:
        start, end = step.extent
        return any(isinstance(point, tuple) and start <= point < end for point in ran)
    # Where lines cannot tell, only a step that can itself change the commands is held back.
    return ran.isdisjoint(step.doubts) or not any(one.acts for one in change.removed or [step])


def _stretches(changes: list[Change], ran: set[Point]) -> Iterator[list[Change]]:
    """Group the changes of one function that have no line between them that ran."""
    stretch: list[Change] = []
    end = 0
    for change in changes:
        if stretch and not ran.isdisjoint(range(end, change.step.shown.start)):
            yield stretch
            stretch = []
        stretch.append(change)
        end = max(end, change.step.shown.stop)
    yield stretch


def _unreached(stretch: list[Change], ran: set[Point]) -> Finding:
    function, first = stretch[0].function, stretch[0].step.shown.start
    last = max(change.step.shown.stop for change in stretch) - 1
    where = f"line {first}" if first == last else f"lines {first}-{last}"
    name = function.qualified_name
    if lost := next((change for change in stretch if change.is_lost_branch), None):
        message = (
            f"{name} no longer has steps that only some runs took, from line "
            f"{lost.removed[0].shown.start} of the base, and no history shows such a run surviving"
        )
    elif table := next((change.table for change in stretch if change.table), None):
        message = f"an entry of {table} changed, and no history is known to read it in {name}"
    elif all(change.removed for change in stretch):
        message = f"no history is known to reach {where} of {name}, next to which code was removed"
    elif all(change.step.extent for change in stretch):
        message = f"no history evaluated the changed part of {where} of {name}"
    elif all(ran.intersection(change.step.lines) for change in stretch):
        message = f"a branch in {where} of {name} changed, and needs lines of its own to be traced"
    else:
        message = f"no history reached {where} of {name}, which the change affects"
    location = f"{function.module.path}:{first}"
    likely = (
        "put the change behind `workflow.patched()`, or add a test that takes this path to the "
        "base revision. If it leaves the steps of every open run as they were, give "
        f"--accept-unreached {location}"
    )
    return Finding(UNREACHED, message, severity="inconclusive", location=location, likely=likely)
