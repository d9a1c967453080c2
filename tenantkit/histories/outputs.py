"""Preventing tenantkit's output from overwriting its input files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from tenantkit.config.reading import read_toml
from tenantkit.histories.sources import looks_like_history
from tenantkit.model.errors import UsageError


def check_replaceable(output: str | Path, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse to write over a history, a policy, the configuration or one of these inputs.

    A shell turns `--report h/*.json` into an option that names the first history.
    """
    if not os.path.isfile(output):
        return
    if looks_like_history(output):
        what = "a history"
    elif any(os.path.exists(given) and os.path.samefile(given, output) for given in inputs):
        what = "one of the inputs"
    elif _holds_settings(Path(output)):
        what = "a policy or a configuration"
    else:
        return
    raise UsageError(
        f"refusing to write over {output}, which looks like {what}. Give the option its own file "
        "name, before any pattern such as h/*.json"
    )


def _holds_settings(file: Path) -> bool:
    with contextlib.suppress(UsageError):
        return not {"tenant", "tenants", "regions", "tool", "project"}.isdisjoint(read_toml(file))
    return False
