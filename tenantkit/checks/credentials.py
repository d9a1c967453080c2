"""Credentials that anyone who may read a history can read too."""

from __future__ import annotations

from collections.abc import Iterator

from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding


def exposed_credentials(trace: Trace) -> Iterator[Finding]:
    """One warning for each run and credential, at the first event that holds it."""
    for one in trace.exposures:
        yield Finding(
            "outside/credential-in-history",
            f"the credential that {one.sent_by} sends in its {one.sent_as} is also in the "
            f"{one.role} of {one.step}, which the history holds unencrypted",
            severity="warning",
            places=trace.places_of(one.run_id, one.step, one.event_id),
            step=one.step,
        )
