"""Running a project's tests, and choosing the best of their drafts."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tenantkit.model.errors import UsageError, did_you_mean
from tenantkit.upgrade.pytest_process import Tests
from tenantkit.upgrade.scratch import scratch_folder


@dataclass(frozen=True)
class Chosen:
    """A draft, and a free name for it beside its test, where the same imports work."""

    file: Path
    text: str
    workflow: str
    others: Sequence[str]
    """The other workflow types that could be drafted."""


def draft_adapter(folder: Path, workflow: str | None, *, keeps_values: bool) -> Chosen:
    """From the passing test that leaves the least to fill in, and takes the most steps."""
    with scratch_folder() as saved:
        options = ["--tenantkit-report-only", f"--tenantkit-capture={saved}"]
        options += ["--tenantkit-keep-values"] * keeps_values
        _, output = Tests(folder).run("tenantkit.draft.plugin", *options)
        found = [json.loads(file.read_bytes()) for file in saved.glob("*.json")]
    found.sort(key=lambda one: one["test"])
    drafts = [one for one in found if "text" in one]
    kinds = sorted({one["workflow"] for one in drafts})
    if not drafts:
        errors = "".join(f"{one['test']} could not be read: {one['error']}\n" for one in found)
        raise UsageError(f"no passing test started a workflow that went well:\n{errors}{output}")
    if workflow not in (None, *kinds):
        raise UsageError(
            f"no passing test started {workflow!r}.{did_you_mean(str(workflow), kinds)} "
            f"They started {', '.join(kinds)}."
        )
    wanted = (one for one in drafts if workflow in (None, one["workflow"]))
    best = max(wanted, key=lambda one: one["merit"])
    others = [kind for kind in kinds if kind != best["workflow"]]
    file = _free_name(Path(best["file"]).parent, best["patterns"])
    return Chosen(file, best["text"], best["workflow"], others)


def _free_name(folder: Path, patterns: Sequence[str]) -> Path:
    """One that the project's `python_files` collects."""
    usable = (one for one in patterns if one.count("*") == 1 and not set(one) & set("/\\[?"))
    pattern = next(usable, "test_*.py")
    words = itertools.chain(["tenancy"], (f"tenancy_{number}" for number in itertools.count(2)))
    files = (folder / pattern.replace("*", word) for word in words)
    return next(file for file in files if not (file.exists() or file.is_symlink()))
