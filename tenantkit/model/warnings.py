"""The warnings that this process has yet to show.

A warning fails nothing, so no error carries it. Whatever concludes a scenario or a rule leaves its
warnings here, and the pytest plugin or the command takes them.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tenantkit.model.verdict import Finding

EXPOSED = "server/exposed"
"""The code of the one warning that is about the machine, and is in no verdict."""

_waiting: dict[Finding, None] = {}


def keep_warnings(findings: Iterable[Finding]) -> None:
    """Keep the warnings among them, without what sets one run apart from the next."""
    for finding in findings:
        if not finding.fails:
            _waiting[replace(finding, places=(), detail="")] = None


def take_warnings() -> list[Finding]:
    """Those kept since the last call."""
    taken = list(_waiting)
    for finding in taken:  # Another thread may be adding one.
        del _waiting[finding]
    return taken
