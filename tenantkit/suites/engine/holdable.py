"""The steps of a clean run during which a message can be made to come."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tenantkit.model.fault import Fault
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Call
from tenantkit.suites.engine.clean_runs import Baseline


def holdable_steps(clean: Baseline, tenant: Tenant) -> Iterator[tuple[Fault, Call]]:
    """In order. No message reaches a workflow while its local activity runs."""
    uses: Counter[str] = Counter()
    for call in (call for call in clean.uses if call.kind == "activity"):
        uses[call.name] += 1
        if call.status != "handed-off":
            yield Fault("message-during", call.name, tenant=tenant.name, nth=uses[call.name]), call
