"""`tenantkit explain`."""

from __future__ import annotations

import click

from tenantkit.model.codes import codes
from tenantkit.model.errors import UsageError, did_you_mean


@click.command()
@click.argument("code", required=False)
def explain(code: str | None) -> None:
    """Say what a finding code means, and what to fix.

    CODE is a code such as budget/overspent, or a family such as budget. Without it, list all codes.
    """
    known = codes()
    if code is None:
        click.echo("\n".join(known))
        return
    wanted = code.strip(" `'\"/:,.").lower()
    matching = [name for name in known if wanted in (name, *name.split("/"))]
    if not matching:
        raise UsageError(f"there is no finding code {code!r}.{did_you_mean(wanted, known)}")
    blocks = (
        f"{name}\n  {known[name]['meaning']}\n  Fix: {known[name]['fix']}" for name in matching
    )
    click.echo("\n\n".join(blocks))
