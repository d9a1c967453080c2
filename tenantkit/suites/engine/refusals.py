"""A request that the server refuses ends a rule with a verdict, and not with its error."""

from __future__ import annotations

import traceback

from temporalio.service import RPCError

from tenantkit.model.verdict import Finding, Verdict

_REQUEST_MAKERS = ("temporalio", "asyncio", "contextlib", "tenantkit.runtime", "tenantkit.sdk")


def refused(error: RPCError) -> Verdict:
    """Inconclusive, with the line that made the request."""
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not str(frame.f_globals.get("__name__")).startswith(_REQUEST_MAKERS)
    ]
    frame, line = frames[-1]
    finding = Finding(
        "suite/server-refused",
        f"the server refused a request of {frame.f_code.co_name}(), so the rule could not go on: "
        f"{error.message} ({error.status.name})",
        severity="inconclusive",
        location=f"{frame.f_code.co_filename}:{line}",
        likely="a message to a workflow that has already ended, or that has another id",
    )
    return Verdict("suite", (finding,))
