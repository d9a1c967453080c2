"""The options that several commands have, and the settings that come of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from tenantkit.config.pyproject import load_config
from tenantkit.histories.outputs import check_replaceable
from tenantkit.model.errors import UsageError

_Command = TypeVar("_Command", bound=Callable[..., Any])

paths_argument = click.argument("histories", nargs=-1, metavar="PATH...")
converter_option = click.option(
    "--data-converter", metavar="MODULE:NAME", help="Your DataConverter or PayloadCodec."
)
policy_option = click.option(
    "--policy", metavar="FILE", help="A TOML file of tenants, their regions and ids."
)
report_option = click.option(
    "--report",
    metavar="FILE.html",
    help="Also write the findings and a timeline as one HTML page.",
)


def history_options(command: _Command) -> _Command:
    """Add the paths, and the options for decoding and output."""
    return paths_argument(converter_option(output_options(command)))


def output_options(command: _Command) -> _Command:
    """Add the formats."""
    path = click.Path(dir_okay=False, path_type=Path)
    command = click.option("--junit", type=path, help="Also write JUnit XML to this file.")(command)
    formats = click.Choice(["text", "json"])
    return click.option("--format", type=formats, help="The output format. Default: text.")(command)


def identity_options(command: _Command) -> _Command:
    """Add the options that supply what an export may lack."""
    for name, metavar in (("--namespace", "NAME"), ("--workflow-id", "ID")):
        command = click.option(
            name, metavar=metavar, help="The value to use for histories that do not record one."
        )(command)
    return command


def settings_from(options: Mapping[str, Any], *, needs_paths: bool = True) -> dict[str, Any]:
    """`[tool.tenantkit]`, overridden by the options that were given."""
    given = {k.replace("_", "-"): v for k, v in options.items() if v is not None and v != ()}
    settings = load_config() | given
    if needs_paths and not settings.get("histories"):
        raise UsageError(
            "no histories given: pass a file, a folder or - for standard input, or set histories "
            "under [tool.tenantkit] in pyproject.toml"
        )
    for option in ("report", "junit"):
        if option in settings:
            check_replaceable(settings[option], filter(None, [settings.get("policy")]))
    return settings
