"""Findings as GitHub Actions annotations."""

from __future__ import annotations

import os
from pathlib import Path

from tenantkit.model.verdict import Finding
from tenantkit.report.text import printable


def is_on_github() -> bool:
    """Whether this is a step of GitHub Actions."""
    return os.environ.get("GITHUB_ACTIONS", "false") not in ("", "false")


def format_annotation(finding: Finding, *, source: str = "", context: str = "") -> str:
    """The workflow command that marks the user's line, or else the `source` file."""
    file, _, line = (finding.location or "").rpartition(":")
    properties = {"file": _in_repository(file or source), "line": line, "title": finding.code}
    listed = ",".join(
        f"{key}={_escape(value).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
        if value
    )
    lines = filter(None, [finding.message, context, *finding.detail.splitlines(), finding.likely])
    level = "error" if finding.fails else "warning"
    return f"::{level} {listed}::{'%0A'.join(map(_escape, lines))}"


def _escape(text: str) -> str:
    return printable(text).replace("%", "%25")


def _in_repository(file: str) -> str:
    """GitHub wants paths from the repository's root, whichever folder the step ran in."""
    root = os.environ.get("GITHUB_WORKSPACE")
    if file in ("", "-"):
        return ""
    if root and Path(file).absolute().is_relative_to(root):
        return Path(file).absolute().relative_to(root).as_posix()
    return file
