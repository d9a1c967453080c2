"""`tenantkit upgrade-check`."""

from __future__ import annotations

import functools
import hashlib
import pickle
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click

from tenantkit.cli._report import HistoriesReport, report_option
from tenantkit.cli._results import Output, output_options, settings_from
from tenantkit.cli.replay import judging_options
from tenantkit.coverage.targets import read_graph
from tenantkit.histories.result import HistoryResult
from tenantkit.model.errors import UsageError
from tenantkit.model.files import make_folder, write_file
from tenantkit.model.verdict import Finding, Place
from tenantkit.replay.loading import rules_from
from tenantkit.replay.rules import ReplayRules
from tenantkit.report.text import printable
from tenantkit.runtime.servers.executable import cache_folder
from tenantkit.upgrade.pytest_process import Tests
from tenantkit.upgrade.recording import Recording
from tenantkit.upgrade.replay_plugin import Plan
from tenantkit.upgrade.revisions import Checkout, defined_workflows, refuse_foreign_code

_SAME_DATA = "--tenantkit-seed=1"
_RECORDING_SEED, _REPLAYING_SEED = 1, 2
_INSTALL = "If it needs other packages or generated files, give a --test-command that provides them"


@click.command("upgrade-check")
@click.option("--base", required=True, metavar="REF", help="The git revision that is deployed now.")
@click.option("--rollback", is_flag=True, help="Also replay new histories on the old code.")
@click.option("--graph", metavar="FILE", help="List this declared graph's uncovered transitions.")
@click.option(
    "--test-command",
    metavar="COMMAND",
    help="The command that runs pytest in a copy of the project, such as 'uv run pytest'.",
)
@judging_options
@output_options
@report_option
@click.argument("arguments", nargs=-1, metavar="[-- PYTEST ARGS]")
def upgrade_check(**options: Any) -> None:
    """Check whether a change would break running workflows, without production histories.

    It records your tests' histories at REF, and replays them on the working tree's code. Both run
    in temporary copies.
    """
    settings = settings_from(options, needs_paths=False)
    settings["histories"] = [options["base"]]  # The report's title.
    rules, checkout = rules_from(settings), Checkout.here()
    graph = read_graph(Path(settings["graph"])) if "graph" in settings else None
    commit, command = checkout.commit(settings["base"]), _command(settings.get("test-command"))
    output = Output("upgrade-check", settings)
    report = HistoriesReport("upgrade-check", settings)
    tests = functools.partial(checkout.tests_in, arguments=options["arguments"], command=command)
    with tempfile.TemporaryDirectory(prefix="tenantkit-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        old = _Revision(
            f"the base {commit[:10]}", checkout.copy_commit(commit, scratch / "old"), tests
        )
        new = _Revision("the working tree", checkout.copy_working_tree(scratch / "new"), tests)
        versions = (version("tenantkit"), version("temporalio"), sys.version_info[:2])
        key = (commit, checkout.prefix, options["arguments"], command, versions)
        cached = (
            cache_folder() / "recordings" / hashlib.sha256(ascii(key).encode()).hexdigest()[:24]
        )
        recording = old.record(cached)
        checks = [("", recording, old, new)]
        if settings["rollback"]:
            checks.append(("rollback: ", new.record(scratch / "recording"), new, old))
        for label, recorded, before, after in checks:
            for result in _check(recorded, before, after, rules):
                report.add(result)
                output.add(replace(result, source=label + recorded.test_of(result.source)))
        report.write()
        for lines in recording.coverage(defined_workflows(old.copy), graph):
            output.say(lines) if output.is_text else click.echo(lines, err=True)
    output.finish()


class _Revision:
    """A copy of the project."""

    def __init__(self, name: str, copy: Path, tests: Callable[..., Tests]) -> None:
        self.name, self.copy = name, copy
        self._tests = tests

    def record(self, folder: Path) -> Recording:
        """Run its tests and keep their histories in the folder, unless that has them already."""
        if not folder.is_dir():
            click.echo(printable(f"recording the tests of {self.name}"), err=True)
            try:
                make_folder(folder.parent)
                partial = Path(tempfile.mkdtemp(dir=folder.parent))
            except OSError as error:
                raise UsageError(f"cannot write to {folder.parent}: {error.strerror}") from None
            try:
                self._capture(partial)
                if not folder.is_dir():  # Another process may have finished first.
                    partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        return Recording(folder)

    def replay(self, folders: Sequence[Path], rules: ReplayRules) -> Plan:
        """Replay on the workers that its tests build."""
        click.echo(printable(f"replaying on {self.name}"), err=True)
        file = self.copy.with_suffix(".plan")
        write_file(file, pickle.dumps(Plan(list(folders), rules)))
        tests = self._tests(self.copy, hash_seed=_REPLAYING_SEED)
        _, said = tests.run("replay", "--tenantkit-watch", f"--tenantkit-plan={file}", _SAME_DATA)
        plan: Plan = pickle.loads(file.read_bytes())
        if plan.results is None:
            raise UsageError(f"the tests of {self.name} do not run. {_INSTALL}.\n{said}")
        refuse_foreign_code(plan.sources, self.copy, self.name)
        return plan

    def _capture(self, folder: Path) -> None:
        status, said = self._tests(self.copy, hash_seed=_RECORDING_SEED).capture(folder, _SAME_DATA)
        recording = Recording(folder)
        if status not in (0, 1, 5) or not said:
            raise UsageError(f"the tests of {self.name} do not run. {_INSTALL}.\n{said}")
        if not recording.runs:
            raise UsageError(
                f"nothing was recorded: no passing test of {self.name} ran a workflow.\n{said}"
            )
        if status:
            raise UsageError(
                f"some tests of {self.name} fail, so their paths would go unchecked. To leave them "
                f"out, add: -- --deselect TEST\n{said}"
            )
        refuse_foreign_code(recording.all("sources"), self.copy, self.name)


def _command(given: str | None) -> list[str]:
    try:
        return shlex.split(given or "") or [sys.executable, "-m", "pytest"]
    except ValueError as error:
        raise UsageError(f"--test-command cannot be split into words: {error}") from None


def _check(
    recording: Recording, before: _Revision, after: _Revision, rules: ReplayRules
) -> Iterator[HistoryResult]:
    plan = after.replay(list(recording.tests), rules)
    results = sorted(plan.results or (), key=lambda result: result.source)
    # If the old code drifts against its own histories, the cause is the hash seed or the clock.
    drifting = {Path(r.source).parent for r in results if r.status == "drift" and not r.exit_status}
    control = before.replay(sorted(drifting), rules).results if drifting else None
    unstable = {(r.source, f.code, f.event_id) for r in control or () for f in r.findings}
    removed = {n.removeprefix("activity ") for n in recording.all("registered") - plan.registered}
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
        e.name: e for e in events if e.kind == "ActivityTaskScheduled" and e.name in removed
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
