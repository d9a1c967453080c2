"""How most rules of the review suite begin."""

from __future__ import annotations

from tenantkit.model.tenant import Tenant
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.lab import Lab


async def open_review(lab: Lab, kit: Harness, tenant: Tenant | None = None) -> CaseHandle:
    """Start a case, and wait until it asks for a review."""
    run = await kit.start(tenant or lab.tenants[0], **lab.case_options(review=True))
    await run.reaches_review()
    return run
