"""`tenantkit init`: a starter adapter and suite file that pass as they stand, or a policy."""

from __future__ import annotations

import asyncio
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from importlib import resources
from importlib.machinery import PathFinder
from pathlib import Path

import click

from tenantkit.config.pyproject import load_config
from tenantkit.draft.code import CONFIRM, TODO
from tenantkit.draft.policy import draft_policy
from tenantkit.draft.project import draft_adapter, failure_of, marked_as_failing
from tenantkit.histories.decoding import decode_in_time, decoder_named
from tenantkit.histories.payloads import Decoder
from tenantkit.histories.problem import Unreadable
from tenantkit.histories.reader import read_histories
from tenantkit.model.errors import UsageError
from tenantkit.model.files import write_file
from tenantkit.model.trace import Trace
from tenantkit.report.results_text import format_unreadable
from tenantkit.report.text import printable
from tenantkit.upgrade.pytest_process import Tests

_POLICY = "tenants.toml"
_FILES = ("__init__.py", "sample_platform.py", "adapter.py", "test_tenancy.py")


@click.command()
@click.argument(
    "folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path)
)
@click.option(
    "--policy-from",
    metavar="PATH",
    multiple=True,
    help="Instead of a starter package, draft tenants.toml from these histories. Repeatable.",
)
@click.option(
    "--policy-from-tests",
    is_flag=True,
    help="Run the tests in DIR, and draft tenants.toml from their histories.",
)
@click.option(
    "--adapter-from-tests",
    is_flag=True,
    help="Run the tests in DIR, and draft an adapter with its suites beside the fullest one.",
)
@click.option("--workflow", metavar="TYPE", help="The workflow type to draft an adapter for.")
@click.option(
    "--keep-values",
    is_flag=True,
    help="Write the test's own values into the adapter, secrets included.",
)
@click.option(
    "--data-converter",
    metavar="MODULE:NAME",
    help="Your DataConverter or PayloadCodec, for encrypted payloads.",
)
@click.option(
    "--list-tenants",
    is_flag=True,
    help="Write the tenants' ids into the draft. Any other id then fails as unknown.",
)
def init(
    folder: Path,
    policy_from: tuple[str, ...],
    policy_from_tests: bool,
    adapter_from_tests: bool,
    workflow: str | None,
    keep_values: bool,
    data_converter: str | None,
    list_tenants: bool,
) -> None:
    """Write a small platform, its adapter and its suites into a new package in DIR.

    Nothing is overwritten. Replace the sample platform with your own, one hook at a time.
    """
    wants_policy = policy_from or policy_from_tests
    if list_tenants and not wants_policy:
        raise UsageError("--list-tenants needs --policy-from or --policy-from-tests")
    if (workflow or keep_values) and not adapter_from_tests:
        raise UsageError("--workflow and --keep-values need --adapter-from-tests")
    if adapter_from_tests:
        if wants_policy or data_converter:
            raise UsageError("--adapter-from-tests goes with none of a policy's options")
        _write_adapter(folder, workflow, keep_values)
        return
    if not wants_policy:
        _write_starter(folder)
        return
    file = folder / _POLICY
    if file.exists():
        raise UsageError(f"{file} exists already: move it away, or give another DIR")
    decoder = decoder_named(data_converter or load_config().get("data-converter"))
    exported = asyncio.run(_exported(policy_from, decoder)) if policy_from else []
    watched, others = Tests(folder).traces() if policy_from_tests else ([], [])
    draft = draft_policy([*exported, *watched], hints=others, list_tenants=list_tenants)
    _write_draft(file, draft.text)
    for caution in draft.cautions:
        click.echo(printable(f"warning: {caution}"), err=True)
    click.echo(f'Review the draft, then set policy = "{_POLICY}" under [tool.tenantkit].', err=True)


async def _exported(paths: Sequence[str], decoder: Decoder) -> list[Trace]:
    """A trace for each history, since that is how an audit judges them."""
    traces = []
    for history in read_histories(paths):
        if isinstance(history, Unreadable):
            raise UsageError(format_unreadable(history.as_result()))
        traces.append(Trace(runs=(await decode_in_time(history, decoder),)))
    return traces


def _write_adapter(folder: Path, workflow: str | None, keep_values: bool) -> None:
    draft = draft_adapter(folder, workflow, keeps_values=keep_values)
    file = os.path.relpath(draft.file)
    _write_draft(Path(file), draft.text)
    text = draft.text
    # With a gap, it might reach something that the test had replaced.
    if failure := None if TODO in text else failure_of(folder, draft.file):
        write_file(draft.file, text := marked_as_failing(text))
    lines = [
        *([f"A case of the draft's does not complete: {failure}"] if failure else []),
        f"Drafted for {draft.workflow}. Lines marked CONFIRM: {text.count(CONFIRM)}, "
        f"and TODO: {text.count(TODO)}. Go through them, then run: pytest {file}",
        *(f"--workflow {other} drafts another." for other in draft.others),
    ]
    for line in lines:
        click.echo(printable(line), err=True)


def _write_draft(file: Path, text: str) -> None:
    try:
        write_file(file, text, overwrite=False)
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from None
    click.echo(printable(str(file)))


def _write_starter(folder: Path) -> None:
    tests = folder / "tests"
    parent = tests if tests.is_dir() else folder
    package = parent / next(name for name in _names() if _is_free(name, folder, parent))
    starter = resources.files("tenantkit.cli") / "starter"
    try:
        package.mkdir(parents=True)
        for name in _FILES:
            write_file(package / name, (starter / f"{name}.txt").read_bytes())
            click.echo(printable(str(package / name)))
    except OSError as error:
        raise UsageError(f"cannot write to {package}: {error.strerror}") from None
    click.echo(printable(f"Next, run: pytest {package}"), err=True)


def _names() -> Iterator[str]:
    yield "tenant_tests"
    yield from (f"tenant_tests_{number}" for number in itertools.count(2))


def _is_free(name: str, folder: Path, parent: Path) -> bool:
    """Whether the name is unused. Otherwise the package could shadow a module under pytest."""
    places = [str(place) for place in (parent, folder, folder / "src")]
    return not (parent / name).exists() and PathFinder.find_spec(name, places + sys.path) is None
