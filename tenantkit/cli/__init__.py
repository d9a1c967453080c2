"""The `tenantkit` command. Each command lives in the module of its name."""

from __future__ import annotations

import errno
import importlib
import os
import sys
from pathlib import Path
from typing import Any

import click

from tenantkit.model.errors import TenantkitError
from tenantkit.model.warnings import EXPOSED, Warnings
from tenantkit.report.text import format_finding, printable

_COMMANDS = (
    "audit",
    "demo",
    "doctor",
    "explain",
    "fetch",
    "init",
    "replay",
    "show",
    "spans",
    "upgrade-check",
)
_CANNOT_WRITE = (errno.ENOSPC, errno.EPIPE, errno.EFBIG, errno.EIO)


class _Commands(click.Group):
    """Imports a command only when it is asked for, since the SDK is slow to import."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        warnings = Warnings()
        try:
            with warnings:
                return super().invoke(ctx)
        except TenantkitError as error:
            click.echo("\n".join(map(printable, f"Error: {error}".splitlines())), err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            ctx.exit(130)
        except OSError as error:
            if error.errno not in _CANNOT_WRITE:
                raise
            # Otherwise Python would try to flush the buffered output again on exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            click.echo(f"Error: cannot write the output: {error.strerror}", err=True)
            ctx.exit(2)
        finally:
            for warning in [one for one in warnings.take() if one.code == EXPOSED][:1]:
                click.echo(f"warning: {format_finding(warning)}", err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tenantkit")
def main() -> None:
    """Test multi-tenant Temporal workflows.

    Exit status: 0 if every check passed, 1 for a failing finding, 2 if something could not be
    checked or the usage was wrong.
    """
    # Modules named on the command line import from the current folder.
    sys.path.insert(0, str(Path.cwd()))
