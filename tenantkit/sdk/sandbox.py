"""The workflow sandbox's restrictions, as a user would write them."""

from __future__ import annotations

from temporalio.worker.workflow_sandbox import SandboxRestrictions


def restrictions_as_code(restrictions: SandboxRestrictions) -> str:
    """What follows `SandboxRestrictions.`. Only the modules that pass through are kept."""
    if restrictions.passthrough_all_modules:
        return "default.with_passthrough_all_modules()"
    extra = restrictions.passthrough_modules - SandboxRestrictions.default.passthrough_modules
    names = ", ".join(map(repr, sorted(extra)))
    return f"default.with_passthrough_modules({names})" if extra else "default"
