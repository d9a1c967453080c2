"""`tenantkit upgrade-check`."""

from __future__ import annotations

import shlex
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from tenantkit.cli._results import Output, output_options, report_option, settings_from
from tenantkit.cli.replay import judging_options
from tenantkit.coverage.targets import read_graph
from tenantkit.model.errors import UsageError
from tenantkit.replay.loading import rules_from
from tenantkit.report.html.histories import HistoriesReport
from tenantkit.report.text import printable
from tenantkit.upgrade.check import UpgradeCheck
from tenantkit.upgrade.revisions import Checkout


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
    with tempfile.TemporaryDirectory(prefix="tenantkit-", ignore_cleanup_errors=True) as scratch:
        check = UpgradeCheck(
            checkout,
            commit,
            Path(scratch).resolve(),
            command=command,
            arguments=options["arguments"],
            on_progress=lambda text: click.echo(printable(text), err=True),
        )
        for result, test in check.results(rules, rollback=settings["rollback"]):
            report.add(result)
            output.add(replace(result, source=test))
        report.write()
        for lines in check.coverage(graph):
            output.say(lines) if output.is_text else click.echo(lines, err=True)
    output.finish()


def _command(given: str | None) -> list[str]:
    try:
        return shlex.split(given or "") or [sys.executable, "-m", "pytest"]
    except ValueError as error:
        raise UsageError(f"--test-command cannot be split into words: {error}") from None
