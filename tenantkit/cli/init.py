"""`tenantkit init`: a starter adapter and suite file that pass as they stand."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from importlib import resources
from importlib.machinery import PathFinder
from pathlib import Path

import click

from tenantkit.model.errors import UsageError
from tenantkit.report.text import printable

_FILES = ("__init__.py", "sample_platform.py", "adapter.py", "test_tenancy.py")


@click.command()
@click.argument(
    "folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path)
)
def init(folder: Path) -> None:
    """Write a small platform, its adapter and its suites into a new package in DIR.

    Nothing is overwritten. Replace the sample platform with your own, one hook at a time.
    """
    tests = folder / "tests"
    parent = tests if tests.is_dir() else folder
    package = parent / next(name for name in _names() if _is_free(name, folder, parent))
    starter = resources.files("tenantkit.cli") / "starter"
    try:
        package.mkdir(parents=True)
        for name in _FILES:
            (package / name).write_bytes((starter / f"{name}.txt").read_bytes())
            click.echo(printable(str(package / name)))
    except OSError as error:
        raise UsageError(f"cannot write to {package}: {error.strerror}") from None
    click.echo(printable(f"Next, run: pytest {package}"), err=True)


def _names() -> Iterator[str]:
    yield "tenant_tests"
    yield from (f"tenant_tests_{number}" for number in itertools.count(2))


def _is_free(name: str, folder: Path, parent: Path) -> bool:
    """pytest may put the package's parent first on the path, where it would hide a namesake."""
    places = [str(place) for place in (parent, folder, folder / "src")]
    return not (parent / name).exists() and PathFinder.find_spec(name, places + sys.path) is None
