"""Running a project's tests, choosing the best of their drafts, and trying it."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tenantkit.draft.code import TODO, comment
from tenantkit.model.errors import UsageError, did_you_mean
from tenantkit.upgrade.pytest_process import Tests
from tenantkit.upgrade.scratch import scratch_folder

_FIRST_RULE = "TestIsolation::test_outcome_beside_others_equals_outcome_alone"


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


def failure_of(folder: Path, file: Path) -> str | None:
    """Run one rule of a draft that has been written. Says why if a case cannot complete."""
    with scratch_folder() as saved:
        options = f"--junitxml={saved}/results.xml", f"--tenantkit-traces={saved}"
        rule = [
            f"{file.absolute()}::{_FIRST_RULE}",
            "-k",
            "",
            "-m",
            "",
        ]  # Not the project's choice.
        _, output = Tests(folder, rule).run("session", *options)
        if not (saved / "results.xml").exists():
            return output
        results = ElementTree.parse(saved / "results.xml")
    if all(case.find("skipped") is not None for case in results.iter("testcase")):
        return f"its rule was not run: {output}"
    problems = (*results.iter("failure"), *results.iter("error"))
    messages = (problem.get("message", "").partition("\n")[0] for problem in problems)
    return next((one for one in messages if "CheckFailed: isolation/" not in one), None)


def marked_as_failing(text: str) -> str:
    """The error itself may quote the platform's data, so it stays out of the file."""
    gap = comment(
        f"{TODO.removeprefix('# ')}a case did not complete when this draft was tried. Give each "
        "tenant, and each case's ids, what the test had set up for its own."
    )
    return text.replace("\nclass Platform(", f"\n{gap}\nclass Platform(", 1)


def _free_name(folder: Path, patterns: Sequence[str]) -> Path:
    """One that the project's `python_files` collects."""
    usable = (one for one in patterns if one.count("*") == 1 and not set(one) & set("/\\[?"))
    pattern = next(usable, "test_*.py")
    words = itertools.chain(["tenancy"], (f"tenancy_{number}" for number in itertools.count(2)))
    files = (folder / pattern.replace("*", word) for word in words)
    return next(file for file in files if not (file.exists() or file.is_symlink()))
