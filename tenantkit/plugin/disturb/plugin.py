"""The pytest hooks. A test is disturbed as it ends, while its fixtures' patches are in force."""

from __future__ import annotations

import functools
import hashlib
import math
import os
import re
import tempfile
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pytest

from tenantkit.config.project import root_of
from tenantkit.histories.store import safe_name, write_history
from tenantkit.model.errors import UsageError
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.plugin.disturb.budget import Budget, Claims, share_of_a_path
from tenantkit.plugin.disturb.reproduction import pasted_test
from tenantkit.plugin.disturb.subjects import Subject, subjects_in
from tenantkit.plugin.disturb.summary import Entry, Summary
from tenantkit.plugin.disturb.sweep import Found, Sweep, Swept
from tenantkit.plugin.options import settings_for
from tenantkit.plugin.warnings import allowed_in
from tenantkit.report.grouping import cause_of
from tenantkit.report.text import format_finding, raise_unless_held
from tenantkit.runtime.state.runs import line_of_step
from tenantkit.runtime.watching.watch import Watch
from tenantkit.sdk.definitions import step_name
from tenantkit.stash import DISTURBED, SCENARIOS
from tenantkit.unpatched import asyncio, time

__tracebackhide__ = True

_MAY_RUN_WORKFLOWS = re.compile(rb"Worker|(start|execute)_workflow|WorkflowEnvironment")


@dataclass
class _Results:
    entries: list[Entry] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


_RESULTS = pytest.StashKey[_Results]()
_PATIENCE = pytest.StashKey[float]()


class Disturber:
    """A pytest plugin. Register it after the watcher, so that it acts once that has judged."""

    def __init__(self, config: pytest.Config, *, fails: bool) -> None:
        self._fails = fails
        self._budget = Budget(config.getoption("--tenantkit-time-budget"))
        self._summary = Summary()
        shared = getattr(config, "workerinput", {}).get("tenantkit_claims")
        if shared is None:
            folder = tempfile.TemporaryDirectory(prefix="tenantkit-")
            config.add_cleanup(folder.cleanup)
            shared = folder.name
        self._folder, self._claims = shared, Claims(Path(shared))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Let xdist's workers tell each other which paths they have taken on."""
        node.workerinput["tenantkit_claims"] = self._folder

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> None:
        """pytest-timeout counts our time as the test's. It still sets the timer itself."""
        item.stash[_PATIENCE] = settings.timeout / 3

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Only a test that has passed, and in which watch mode found nothing, is a sound start."""
        yield
        watches = [one for one in item.stash.get(SCENARIOS, ()) if isinstance(one, Watch)]
        # unittest keeps a failure, where pytest's own tests raise it.
        if not watches or getattr(item, "_excinfo", None) or item.get_closest_marker("xfail"):
            return
        results = item.stash[_RESULTS] = _Results()
        began = time.monotonic()
        share = min(self._budget.share(_tests_left(item)), item.stash.get(_PATIENCE, math.inf))
        try:
            self._disturb(item, watches, began + share, results)
        finally:
            self._budget.spend(time.monotonic() - began)
        if self._fails:
            verdict = Verdict("disturb", tuple(results.findings))
            raise_unless_held([verdict], settings_for(item.config, item).rerun)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Send the summary's share along with the report."""
        report = yield
        if call.when == "call" and (results := item.stash.get(_RESULTS, None)):
            shown = [
                (ascii(cause_of(f)), f"{'warning ' * (not f.fails)}{format_finding(f)}")
                for f in results.findings
                if not (f.fails and self._fails)
            ]
            vars(report)["tenantkit_disturbed"] = (results.entries, shown)
            item.stash[DISTURBED] = []
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Add a test to the summary."""
        self._summary.add(report.nodeid, *getattr(report, "tenantkit_disturbed", ([], [])))

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        """Say what was tried, and what was not."""
        terminalreporter.section("tenantkit: disturb")
        for line in self._summary.lines(verbose=config.getoption("verbose") > 0):
            terminalreporter.line(line)

    def _disturb(
        self, item: pytest.Item, watches: Sequence[Watch], deadline: float, results: _Results
    ) -> None:
        allowed, chosen = allowed_in(item), []
        for watch in watches:
            is_sound = all(verdict.status == "held" for verdict in watch.verdicts)
            for name, subject in subjects_in(watch):
                if isinstance(subject, str) or not is_sound:
                    reason = subject if is_sound else "watch mode has a finding in its test"
                    results.entries.append(_entry(name, Swept(obstacle=str(reason))))
                elif self._claims.take(*(key := _key(subject, allowed))):
                    chosen.append((watch, subject, key))
        for position, (watch, subject, key) in enumerate(chosen):
            seconds = share_of_a_path(deadline - time.monotonic(), len(chosen) - position)
            swept = self._sweep(item, subject, seconds)
            if swept.obstacle or (swept.left_out and not swept.tried):
                self._claims.release(*key)
            results.entries.append(_entry(subject.recording.root.workflow_type, swept))
            for found in (one for one in swept.found if one.finding.code not in allowed):
                finding = _explained(item, watch, subject, found, swept)
                if cause_of(finding) not in map(cause_of, results.findings):
                    results.findings.append(finding)
                    item.stash.setdefault(DISTURBED, []).append((finding, found.record))

    def _sweep(self, item: pytest.Item, subject: Subject, seconds: float) -> Swept:
        sweep = Sweep(subject, settings_for(item.config, item), self._claims)
        try:
            # With a factory, a runner leaves the thread's current loop as it is.
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                return runner.run(sweep.run(seconds))
        except Exception as error:  # A plugin of the user's may not run twice.
            return Swept(obstacle=f"{type(error).__name__}: {error}".partition("\n")[0])


def _key(subject: Subject, allowed: set[str]) -> tuple[object, ...]:
    """A test that allows a finding must not hide it from one that does not."""
    types = {history.workflow_type for history in subject.recording.histories}
    code = sorted(f"{f.__module__}.{f.__qualname__}" for f in subject.workflows if _has(f, types))
    return "path", code, subject.recording.path, sorted(subject.queries), sorted(allowed)


def _has(flow: type, types: set[str]) -> bool:
    return step_name(flow) in (*types, None)


def _entry(name: str, swept: Swept) -> Entry:
    return Entry(
        workflow_type=name,
        tried=swept.tried,
        cut_short=swept.cut_short,
        left_out=swept.left_out,
        obstacle=swept.obstacle,
    )


def _explained(
    item: pytest.Item, watch: Watch, subject: Subject, found: Found, swept: Swept
) -> Finding:
    """With the disturbance in a sentence, and the test that repeats it."""
    finding, disturbance = found.finding, found.disturbance
    try:
        folder = _save(item.config, watch, subject)
        with subject.conditions.restored(subject.since):
            patched = [*subject.conditions.patched(subject.since), *_monkeypatched(item)]
            test = pasted_test(
                subject, finding, disturbance, folder=folder, answers=swept.answers, patched=patched
            )
    except UsageError as error:
        test = f"# no test can repeat it: {error}"
    root = watch.state.runs.by_id.get(subject.recording.root.run_id)
    message = finding.message.rstrip(".")
    return replace(
        finding,
        message=f"when {disturbance.sentence(subject.recording)}, {message}",
        location=finding.location or line_of_step(root, ""),
        detail=f"{finding.detail.rstrip()}\n\n{test}".lstrip("\n"),
        step=None,
    )


def _save(config: pytest.Config, watch: Watch, subject: Subject) -> str:
    """Gives the folder of the histories, as the pasted test will name it."""
    root = subject.recording.root
    name = f"{safe_name(root.workflow_type)}-{hashlib.sha256(root.run_id.encode()).hexdigest()[:8]}"
    traces: Path = root_of(config) / config.getoption("--tenantkit-traces")
    folder = traces.parent / "disturb" / name
    assert watch.record is not None
    for number, history in enumerate(watch.record.fit_to_commit(subject.recording.histories), 1):
        write_history(history, folder / f"{number}.json", overwrite=True)
    current = config.invocation_params.dir
    return (folder.relative_to(current) if folder.is_relative_to(current) else folder).as_posix()


def _monkeypatched(item: pytest.Item) -> Iterator[tuple[Any, str]]:
    monkeypatch = getattr(item, "funcargs", {}).get("monkeypatch")
    return ((owner, name) for owner, name, _ in getattr(monkeypatch, "_setattr", ()))


def _tests_left(item: pytest.Item) -> int:
    """About how many more of this process's tests will run a workflow."""
    items = item.session.items
    later = items[items.index(item) + 1 :] if item in items else []
    count = sum(one.path == item.path or _may_run_workflows(one.path) for one in later)
    return count // int(os.getenv("PYTEST_XDIST_WORKER_COUNT") or 1)


@functools.cache
def _may_run_workflows(file: Path) -> bool:
    return file.is_file() and bool(_MAY_RUN_WORKFLOWS.search(file.read_bytes()))
