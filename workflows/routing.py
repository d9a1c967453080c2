"""Workflow ids and task queues: where a tenant's work lives."""

REGIONS = ("eu", "us")


def loan_queue(region: str) -> str:
    return f"loans-{region}"


def model_queue(region: str) -> str:
    return f"models-{region}"


def loan_workflow_id(tenant_id: str, application_id: str) -> str:
    return f"{tenant_id}/{application_id}"


# The ids below have two slashes and a loan's has one, so no application id can claim them.
def limits_workflow_id(tenant_id: str) -> str:
    return f"{tenant_id}/tenancy/limits"


def pool_workflow_id(owner_id: str | None, pool_id: str) -> str:
    return f"{owner_id or '_shared'}/pools/{pool_id}"
