"""Judging a deploy, and its rollback, by the histories of the project's tests."""

from __future__ import annotations

import functools
import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from tenantkit.coverage.measure import CoverageTarget
from tenantkit.histories.result import HistoryResult
from tenantkit.model.verdict import Finding, Place
from tenantkit.replay.rules import ReplayRules
from tenantkit.runtime.servers.executable import cache_folder
from tenantkit.upgrade.recording import Recording
from tenantkit.upgrade.revisions import Checkout, defined_workflows
from tenantkit.upgrade.runs import Revision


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
        on_progress: Callable[[str], None],
    ) -> None:
        tests = functools.partial(checkout.tests_in, arguments=arguments, command=command)
        old = checkout.copy_commit(commit, scratch / "old")
        new = checkout.copy_working_tree(scratch / "new")
        self._old = Revision(f"the base {commit[:10]}", old, tests, on_progress)
        self._new = Revision("the working tree", new, tests, on_progress)
        self._scratch = scratch
        versions = (version("tenantkit"), version("temporalio"), sys.version_info[:2])
        key = ascii((commit, checkout.prefix, arguments, command, versions)).encode()
        cached = cache_folder() / "recordings" / hashlib.sha256(key).hexdigest()[:24]
        self._recording = self._old.record(cached)

    def results(self, rules: ReplayRules, *, rollback: bool) -> Iterator[tuple[HistoryResult, str]]:
        """Each history's result, with the name of the test that recorded it."""
        old, new = self._old, self._new
        deploys = [("", self._recording, old, new)]
        if rollback:
            deploys.append(("rollback: ", new.record(self._scratch / "recording"), new, old))
        for label, recording, before, after in deploys:
            for result in _judge(recording, before, after, rules):
                yield result, label + recording.test_of(result.source)

    def coverage(self, graph: CoverageTarget | None) -> Iterator[str]:
        """Lines that say what the commit's histories cover, and what they do not."""
        return self._recording.coverage(defined_workflows(self._old.copy), graph)


def _judge(
    recording: Recording, before: Revision, after: Revision, rules: ReplayRules
) -> Iterator[HistoryResult]:
    """A result for each history that `before` recorded, when `after` takes its run over."""
    plan = after.replay(list(recording.tests), rules)
    results = sorted(plan.results or (), key=lambda result: result.source)
    # If the old code drifts against its own histories, the cause is the hash seed or the clock.
    drifting = {Path(r.source).parent for r in results if r.status == "drift" and not r.exit_status}
    control = before.replay(sorted(drifting), rules).results if drifting else None
    unstable = {(r.source, f.code, f.event_id) for r in control or () for f in r.findings}
    removed = recording.all("registered") - plan.registered
    gone = defined_workflows(before.copy) - defined_workflows(after.copy)
    for result in results:
        if result.status == "inconclusive" and not result.findings:
            yield _without_a_worker(result, after.name, is_gone=result.workflow_type in gone)
            continue
        findings = [
            _unstable(f)
            if (result.source, f.code, f.event_id) in unstable and result.status == "drift"
            else f
            for f in result.findings
        ]
        if not result.exit_status and not result.is_set_aside:
            findings += _removed_steps(result, recording, removed, after.name)
        is_worse = any(f.fails and f not in result.findings for f in findings)
        yield replace(
            result,
            findings=tuple(findings),
            status="nondeterministic" if is_worse else result.status,
        )


def _unstable(finding: Finding) -> Finding:
    return replace(
        finding,
        code="replay/nondeterminism",
        severity="violation",
        message=f"{finding.message}, even on the code that recorded it",
        likely="the code depends on a set's order, the machine's clock or a global: use sorted() "
        "and workflow.now(). If it is harmless, add [[tool.tenantkit.accept-drift]] with its path",
    )


def _removed_steps(
    result: HistoryResult, recording: Recording, removed: set[str], where: str
) -> Iterator[Finding]:
    events = recording.runs[result.source].events
    scheduled = {
        e.name: e
        for e in events
        if e.kind == "ActivityTaskScheduled" and f"activity {e.name}" in removed
    }
    for name, event in scheduled.items():
        yield Finding(
            "replay/pending-step",
            f"a run schedules the activity {name}, and no worker in the tests of {where} has it",
            places=(Place("found", result.workflow_id, result.run_id, event.id, name),),
            step=name,
        )


def _without_a_worker(result: HistoryResult, where: str, *, is_gone: bool) -> HistoryResult:
    finding = Finding(
        "replay/unregistered-type",
        f"no test of {where} builds a worker that has {result.workflow_type}",
        severity="violation" if is_gone else "inconclusive",
        places=(Place("found", result.workflow_id, result.run_id, what=result.workflow_type),),
        likely="keep the type registered, and tested, for as long as runs of it may be open",
    )
    return replace(
        result, status="nondeterministic" if is_gone else result.status, findings=(finding,)
    )
