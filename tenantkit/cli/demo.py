"""`tenantkit demo`: the toolkit at work on the loan platform that ships with it."""

from __future__ import annotations

import asyncio
import importlib
import runpy
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tenantkit.model.errors import UsageError
from tenantkit.model.verdict import worst_status
from tenantkit.report.text import format_failures, format_verdict, printable

if TYPE_CHECKING:
    from tenantkit.config.settings import Settings
    from tenantkit.model.policy import Policy
    from tenantkit.model.trace import Trace
    from tenantkit.model.verdict import Verdict

_FOLDERS = ("workflows", "activities", "tests/loan")


@click.command()
@click.option("--bug", metavar="NAME", help="Plant this bug, and show a suite catching it.")
@click.option("--list-bugs", is_flag=True, help="List the bugs that can be planted.")
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), help="Write an HTML report."
)
@click.option("--seed", type=int, help="The seed for tenant data.")
def demo(bug: str | None, list_bugs: bool, report: Path | None, seed: int | None) -> None:
    """Run loan applications for three tenants, judge the run, and replay it."""
    example = _example()
    bugs = runpy.run_path(str(example / "tests/loan/bugs.py"))["BUGS"]
    if list_bugs:
        for name, known in bugs.items():
            click.echo(f"{name:<24} {known.summary}")
        return
    if bug is not None and bug not in bugs:
        raise UsageError(f"there is no bug {bug!r}; choose from {', '.join(bugs)}")
    # These bring in the SDK, which listing the bugs can do without.
    from tenantkit.config.settings import Settings
    from tenantkit.report.html.page import clear_report, write_report
    from tenantkit.report.html.section import section_of

    settings = Settings() if seed is None else Settings(seed=seed)
    if report is not None:
        clear_report(report)
    verdicts, scenarios = _run_copy(example, bugs.get(bug), settings)
    rerun = f"tenantkit demo{f' --bug {bug}' if bug else ''} --seed {settings.seed}"
    if failures := format_failures(verdicts, rerun=rerun, counts=False):
        click.echo(f"{failures}\n")
    click.echo("\n".join(map(format_verdict, verdicts)))
    if report is not None:
        section = section_of("The loan platform", scenarios, verdicts, rerun=rerun)
        write_report(report, [section], title="tenantkit demo")
    sys.exit({"held": 0, "violated": 1, "inconclusive": 2}[worst_status(verdicts)])


def _example() -> Path:
    """The data inside the wheel, or the checkout where the install is editable."""
    package = Path(__file__).parents[1]
    # An editable install leaves a copy in site-packages too, but that one goes stale.
    for root in (package / "_example", package.parent):
        if all((root / folder).is_dir() for folder in _FOLDERS):
            return root
    raise UsageError("this install of tenantkit lacks its example: reinstall it")


def _run_copy(
    example: Path, bug: Any, settings: Settings
) -> tuple[Sequence[Verdict], Sequence[tuple[Trace, Policy]]]:
    """Run in a copy, so that a bug can be planted and the user's `workflows` is not imported."""
    from tenantkit.adapter import policy_of

    with tempfile.TemporaryDirectory(prefix="tenantkit-demo-") as folder, chdir(folder):
        for name in _FOLDERS:
            shutil.copytree(
                example / name, Path(folder, name), ignore=shutil.ignore_patterns("__pycache__")
            )
        Path(folder, "tests/__init__.py").touch()
        if bug is not None:
            bug.plant(folder)
        # In place of the current folder, whose modules could shadow the example's.
        sys.path[0] = folder
        script = importlib.import_module("tests.loan.demo")
        _say(f"planted in {bug.file}: {bug.summary}" if bug else "running the loan platform")
        if bug is None:
            verdicts, traces = asyncio.run(script.tour(settings, _say))
        else:
            _say(f"running {bug.suite}.{bug.rule}")
            verdicts, traces = script.hunt(bug, settings)
        _say("")
        policy = policy_of(script.LoanPlatform())
        return verdicts, [(trace, policy) for trace in traces]


def _say(line: str) -> None:
    click.echo(printable(line), err=True)
