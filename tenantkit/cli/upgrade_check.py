"""`tenantkit upgrade-check`."""

from __future__ import annotations

import os
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from tenantkit.cli._options import output_options, report_option, settings_from
from tenantkit.cli._output import Output
from tenantkit.cli.replay import judging_options
from tenantkit.coverage.targets import read_graph
from tenantkit.histories.result import HistoryResult
from tenantkit.model.errors import UsageError
from tenantkit.replay.loading import rules_from
from tenantkit.report.html.histories import HistoriesReport
from tenantkit.report.text import printable
from tenantkit.upgrade.check import UpgradeCheck
from tenantkit.upgrade.covered import format_transitions, format_types
from tenantkit.upgrade.revisions import Checkout
from tenantkit.upgrade.scratch import scratch_folder
from tenantkit.upgrade.source.definitions import defined_workflows

_VERDICTS = (
    "passed: no run that was checked would break",
    "failed: this change would break running workflows",
    "inconclusive: part of this change could not be checked",
)


@click.command("upgrade-check")
@click.option("--base", required=True, metavar="REF", help="The git revision that is deployed now.")
@click.option("--rollback", is_flag=True, help="Also replay new histories on the old code.")
@click.option(
    "--histories", metavar="PATH", multiple=True, help="Also replay these saved histories."
)
@click.option(
    "--accept-unreached",
    metavar="GLOB",
    multiple=True,
    help="Changed code that no history need reach, as FILE or FILE:LINE.",
)
@click.option("--transitions", is_flag=True, help="List the transitions that the histories cover.")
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
    # The setting may name a folder that only some jobs download.
    histories = options["histories"] or [*filter(os.path.exists, settings.get("histories", ()))]
    settings["histories"] = [options["base"]]  # The report's title.
    rules, checkout = rules_from(settings), Checkout.here()
    graph = read_graph(Path(settings["graph"])) if "graph" in settings else None
    commit, command = checkout.commit(settings["base"]), _command(settings.get("test-command"))
    output = Output("upgrade-check", settings)
    report = HistoriesReport("upgrade-check", settings)

    def take(result: HistoryResult, source: str) -> None:
        report.add(result)
        output.add(replace(result, source=source), announce=True)

    with scratch_folder() as scratch:
        check = UpgradeCheck(
            checkout,
            commit,
            scratch,
            command=command,
            arguments=options["arguments"],
            histories=histories,
            on_progress=lambda text: click.echo(printable(text), err=True),
        )
        accepted = settings.get("accept-unreached", ())
        check.judge(rules, take, rollback=settings["rollback"], accepted=accepted)
        report.write()
        texts = []
        if recording := check.recording:
            texts.append(format_types(recording, defined_workflows(check.old.copy)))
            if settings["transitions"] or graph:
                texts.append(format_transitions(recording, graph))
        for text in texts:
            output.say(text) if output.is_text else click.echo(text, err=True)
    # A run is set aside only if it cannot meet the new code.
    output.finish(others_are_replayed=True, verdicts=_VERDICTS)


def _command(given: str | None) -> list[str]:
    try:
        return shlex.split(given or "") or [sys.executable, "-m", "pytest"]
    except ValueError as error:
        raise UsageError(f"--test-command cannot be split into words: {error}") from None
