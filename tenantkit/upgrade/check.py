"""Judging a deploy, and its rollback, by the histories of the project's tests and by its diff."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from tenantkit.histories.result import HistoryResult, ResultStatus
from tenantkit.model.errors import UsageError
from tenantkit.model.verdict import Finding, Place
from tenantkit.replay.rules import ROUTING, ReplayRules, drift_kinds
from tenantkit.upgrade.changes import UNREACHED, Changes
from tenantkit.upgrade.lines import Point
from tenantkit.upgrade.plan import Replayed
from tenantkit.upgrade.recording import Recording
from tenantkit.upgrade.revisions import Checkout
from tenantkit.upgrade.runs import Revision
from tenantkit.upgrade.signatures import compare_signatures
from tenantkit.upgrade.source.definitions import defined_workflows
from tenantkit.upgrade.source.pinning import staying_behind

Take = Callable[[HistoryResult, str], None]
"""Gets each result as it is known, with the name of the test or the file that it comes from."""
_MEND_FIRST = "mend the failing replays first: they stop early, perhaps before this code"


class UpgradeCheck:
    """Compares a commit with the working tree. Both are copied into `scratch`."""

    def __init__(
        self,
        checkout: Checkout,
        commit: str,
        scratch: Path,
        *,
        command: Sequence[str],
        arguments: Sequence[str],
        histories: Sequence[str],
        on_progress: Callable[[str], None],
    ) -> None:
        tests = functools.partial(checkout.tests_in, arguments=arguments, command=command)
        old = checkout.copy_commit(commit, scratch / "old")
        new = checkout.copy_working_tree(scratch / "new")
        self.old = Revision(f"the base {commit[:10]}", old, tests, on_progress)
        self._new = Revision("the working tree", new, tests, on_progress)
        self._checkout = checkout
        self._commit, self._on_progress = commit, on_progress
        self._given = [_as_committed(Path(path), checkout.root, old) for path in histories]
        self.recording: Recording | None = None
        """The base's, once `judge` has it."""

    def judge(
        self, rules: ReplayRules, take: Take, *, rollback: bool, accepted: Sequence[str]
    ) -> None:
        """`accepted` has globs of the changed lines that need not be reached."""

        def take_rooted(result: HistoryResult, source: str) -> None:
            rooted = self._checkout.from_root
            findings = (
                replace(f, location=f.location and rooted(f.location)) for f in result.findings
            )
            take(replace(result, findings=tuple(findings)), source)

        with_drift = not drift_kinds(rules.fail_on_drift).issubset(ROUTING)
        changes = Changes(self.old.copy, self._new.copy, with_drift=with_drift)
        try:
            self.recording = self.old.record(self._commit, self._given)
            deploy = _Deploy(self.recording, self.old, self._new, take_rooted, accepted)
            ran, unaffected = deploy.replay(rules, changes.files)
        except UsageError as error:
            # A removed name needs no test to fail, and may be why the tests no longer load.
            found = compare_signatures(self.old.copy, self._new.copy)
            if not (broken := [one for one in found if one.severity == "violation"]):
                raise
            self._on_progress(str(error))
            for finding in broken:
                _take_finding(finding, take)
            return
        for finding in changes.findings(ran, unaffected=unaffected):
            if deploy.has_broken and finding.code == UNREACHED:
                finding = replace(finding, likely=_MEND_FIRST)
            _take_finding(_accepted(finding, accepted), take)
        for finding in deploy.signatures(unaffected):
            _take_finding(_accepted(finding, accepted), take)
        if rollback:

            def take_back(result: HistoryResult, source: str) -> None:
                take_rooted(result, f"rollback: {source}")

            _Deploy(self._new.record(), self._new, self.old, take_back, accepted).replay(rules)


@dataclass
class _Deploy:
    """`after` takes over the runs that `before` recorded."""

    recording: Recording
    before: Revision
    after: Revision
    take: Take
    accepted: Sequence[str]
    has_broken: bool = False
    """Whether a history failed to replay."""

    def __post_init__(self) -> None:
        pinned = staying_behind(self.before.copy, self.after.copy)
        self._doubts = {n: at for n, at in pinned.items() if at and not _matches(at, self.accepted)}
        """The pinned types whose worker has a computed build id, with its location."""
        self._staying = pinned.keys() - self._doubts.keys()

    def replay(
        self, rules: ReplayRules, traced: Iterable[str] = ()
    ) -> tuple[dict[str, set[Point]], set[str]]:
        """Gives the traced lines that ran, and the types whose runs never meet the new code."""
        ran: defaultdict[str, set[Point]] = defaultdict(set)
        types: dict[bool, set[str]] = {True: set(), False: set()}
        for test in (test for test in self.recording.tests if test.gap):
            gap = Finding(
                "upgrade/not-recorded",
                f"at {self.before.name}, {test.test} {test.gap}",
                severity="inconclusive",
            )
            _take_finding(gap, self.take, test.test)

        def add(answer: Replayed) -> None:
            if answer.result.workflow_type in self._staying:
                unjudged = replace(answer.result, status="inconclusive", findings=())
                answer = Replayed(unjudged, is_pinned=True)
            types[answer.is_pinned].add(answer.result.workflow_type)
            # A history that fails on both revisions shows nothing about the lines that it ran.
            faults = self.recording.faults_of(answer.result.source)
            is_void = any(
                f.fails and (f.code, f.event_id) in faults for f in answer.result.findings
            )
            for file, line in () if is_void else answer.lines:
                ran[Path(file).relative_to(self.after.copy).as_posix()].add(line)
            result = self._result_of(answer)
            self.has_broken |= result.status == "nondeterministic"
            if result.exit_status == 1 and (at := self._doubts.get(result.workflow_type)):
                findings = tuple(_unless_new_build(one, at) for one in result.findings)
                result = replace(result, status="inconclusive", findings=findings)
            self.take(result, self.recording.files[result.source].test)

        self.after.replay(self.recording, rules, add, traced)
        return ran, (types[True] - types[False]) | self._staying

    def signatures(self, unaffected: set[str]) -> list[Finding]:
        """The changed signatures, given the types whose runs never meet the new code."""
        compare = functools.partial(compare_signatures, self.before.copy, self.after.copy)
        found = compare(unaffected=unaffected)
        if not (found and self._doubts):
            return found
        certain = compare(unaffected=unaffected | self._doubts.keys())
        at = min(self._doubts.values())
        return [one if one in certain else _unless_new_build(one, at) for one in found]

    def _result_of(self, answer: Replayed) -> HistoryResult:
        result = answer.result
        if result.status == "inconclusive" and not result.findings:
            finding = _pinned(result) if answer.is_pinned else self._without_a_worker(result)
            status: ResultStatus = "inconclusive"
            if finding.severity == "violation":
                status = "nondeterministic"
            return replace(result, findings=(finding,), status=status)
        faults = self.recording.faults_of(result.source)
        findings = (_old(f) if (f.code, f.event_id) in faults else f for f in result.findings)
        judged = replace(result, findings=tuple(findings))
        return (
            replace(judged, status="drift") if result.exit_status > judged.exit_status else judged
        )

    def _without_a_worker(self, result: HistoryResult) -> Finding:
        name = result.workflow_type
        had, has = (defined_workflows(one.copy) for one in (self.before, self.after))
        finding = Finding(
            "replay/unregistered-type",
            f"no test of {self.after.name} builds a worker that has {name}",
            severity="violation" if name in had - has else "inconclusive",
            places=(Place("found", result.workflow_id, result.run_id, what=name),),
            likely="keep the type registered, and tested, for as long as runs of it may be open",
        )
        test = self.recording.files[result.source]
        if had and name not in had and name in test.own_types:
            return replace(finding, severity="warning", likely="nothing, if only a test defined it")
        return finding


def _old(finding: Finding) -> Finding:
    """The change did not cause it, so it does not block the change."""
    if finding.severity == "inconclusive" or finding.code == "replay/nothing-to-replay":
        return finding
    is_drift = finding.code.endswith("-drift")
    harm = "That strands no run" if is_drift else "Any restart of a worker strands such runs"
    return replace(
        finding,
        severity="warning",
        message=f"an old fault: {finding.message}, even on the code that recorded it",
        gist=finding.gist and f"an old fault: {finding.gist}",
        likely="the code depends on a set's order, the machine's clock, chance or a global: "
        f"use sorted(), workflow.now() and workflow.random(). {harm}",
    )


def _pinned(result: HistoryResult) -> Finding:
    return Finding(
        "replay/pinned",
        f"runs of {result.workflow_type} are pinned to the old worker version, and never meet the "
        "new code",
        severity="warning",
        likely="keep that version's workers running until those runs have closed",
    )


def _unless_new_build(finding: Finding, worker: str) -> Finding:
    if finding.severity != "violation":
        return finding
    return replace(
        finding,
        severity="inconclusive",
        message=f"unless the computed build id of the worker at {worker} is new: {finding.message}",
        likely=f"if every deploy gets a new build id, give --accept-unreached {worker}",
    )


def _matches(location: str, globs: Sequence[str]) -> bool:
    places = (location, location.rpartition(":")[0])
    return any(fnmatchcase(place, glob) for place in places for glob in globs)


def _accepted(finding: Finding, globs: Sequence[str]) -> Finding:
    if finding.severity != "inconclusive" or not _matches(finding.location or "", globs):
        return finding
    return replace(finding, severity="warning", message=f"accepted: {finding.message}")


def _take_finding(finding: Finding, take: Take, source: str = "") -> None:
    statuses: dict[str, ResultStatus] = {"violation": "violated", "inconclusive": "inconclusive"}
    source = source or (finding.location or "").rpartition(":")[0]
    status = statuses.get(finding.severity, "drift")
    take(HistoryResult(source=source, status=status, findings=(finding,), is_history=False), source)


def _as_committed(path: Path, root: Path, old: Path) -> Path:
    """The change may have recorded the files again, and it is the old ones that runs are like."""
    path = path.resolve()
    committed = old / path.relative_to(root) if path.is_relative_to(root) else path
    if not (committed.exists() or path.exists()):
        raise UsageError(f"--histories: {path} is neither on disk nor in the base revision")
    return committed if committed.exists() else path
