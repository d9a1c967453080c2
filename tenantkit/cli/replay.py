"""`tenantkit replay`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import click

from tenantkit.cli._options import history_options, identity_options, report_option, settings_from
from tenantkit.cli._output import Output
from tenantkit.config.reading import parse_shard
from tenantkit.model.errors import UsageError
from tenantkit.replay import replay_histories
from tenantkit.replay.loading import rules_from, worker_from
from tenantkit.replay.rules import DRIFT_KINDS
from tenantkit.replay.selection import any_replayable
from tenantkit.report.html.histories import HistoriesReport

_NAME = "MODULE:NAME"
_REPLACED_BY_WORKERS = (
    "workflows",
    "interceptors",
    "plugins",
    "workflow_runner",
    "passthrough_modules",
    "worker_options",
)
_Command = TypeVar("_Command", bound=Callable[..., Any])


def judging_options(command: _Command) -> _Command:
    """Add the options that say how a replay is judged."""
    kinds = (
        "Drift that fails the check: all, none, routing (the default), or any of: "
        f"{', '.join(DRIFT_KINDS)}. Repeatable."
    )
    for add in (
        click.option("--show-values", is_flag=True, help="Print payloads and exception messages."),
        click.option(
            "--timeout",
            type=float,
            help="Seconds that a replay may go without progress. Default: 20.",
        ),
        click.option("--fail-on-drift", metavar="KINDS", multiple=True, help=kinds),
    ):
        command = add(command)
    return command


@click.command()
@click.option(
    "--workers",
    metavar=_NAME,
    help="An adapter, or a function that builds your workers. Replaces --workflows, --interceptor "
    "and the other worker options.",
)
@click.option(
    "--workflows",
    multiple=True,
    metavar="MODULE[:CLASS]",
    help="A workflow class, or a module or package of them. Repeatable.",
)
@history_options
@report_option
@identity_options
@click.option("--interceptor", "interceptors", multiple=True, metavar=_NAME, help="Repeatable.")
@click.option("--plugin", "plugins", multiple=True, metavar=_NAME, help="Repeatable.")
@click.option(
    "--workflow-runner",
    metavar=_NAME,
    help="The worker's WorkflowRunner, with its sandbox settings.",
)
@click.option(
    "--passthrough",
    "passthrough_modules",
    multiple=True,
    metavar="MODULE",
    help="A module to pass through the sandbox. Repeatable.",
)
@click.option("--worker-options", metavar=_NAME, help="A dict of any other Replayer arguments.")
@judging_options
@click.option(
    "--worker-version",
    metavar="DEPLOYMENT.BUILD",
    help="Also replay the runs that are pinned to this version. It may be a glob.",
)
@click.option(
    "--jobs", type=click.IntRange(min=1), help="Number of processes. Default: one per core."
)
@click.option(
    "--shard", metavar="I/N", help="Split the histories into N shards, and replay only shard I."
)
@click.option(
    "--per-path",
    type=click.IntRange(min=1),
    metavar="N",
    help="Replay only N histories per path through a workflow, and report the rest as left out.",
)
def replay(**options: Any) -> None:
    """Replay exported histories against the current code, to find nondeterminism and drift.

    A PATH is a file, a folder or - for standard input.
    """
    settings = settings_from(options)
    shard = parse_shard(settings.get("shard", "1/1"), "--shard")
    output, report = Output("replay", settings), HistoriesReport("replay", settings)
    results = replay_histories(
        settings["histories"],
        _worker(settings, options),
        rules_from(settings),
        jobs=settings.get("jobs"),
        shard=shard,
        per_path=settings.get("per-path"),
        on_skip=output.skipped,
    )
    output.take(results, report)
    is_part = shard[1] > 1 and "-" not in settings["histories"] and output.has_only_set_aside
    output.finish(
        others_are_replayed=is_part and any_replayable(settings["histories"], rules_from(settings))
    )


def _worker(settings: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    # An option overrides pyproject.toml, so --workflows wins over `workers` there.
    if "workers" not in settings or (options["workflows"] and not options["workers"]):
        return worker_from(settings)
    if any(options[name] for name in _REPLACED_BY_WORKERS):
        raise UsageError(
            f"the workers of {settings['workers']} supply their own workflows, interceptors, "
            "plugins and sandbox settings: remove the options that set those"
        )
    from tenantkit.runtime.controls.worker_options import (
        workers_of,  # The harness is slow to import.
    )

    converter = settings.get("data-converter")
    return {"workers": functools.partial(workers_of, settings["workers"], converter)}
