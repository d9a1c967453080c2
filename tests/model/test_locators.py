from datetime import UTC, datetime

import pytest

from tenantkit.checks.declarations import always_raising
from tenantkit.model.errors import UsageError
from tenantkit.model.history import Value
from tenantkit.model.locator import Envelope
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Message, Trace

TENANTS = [Tenant("acme", ids=[7], namespace="ns-acme"), Tenant("acme-eu", ids=[1])]


def named_by(locator, **envelope):
    tenant = Policy(tenants=TENANTS, tenant_of=[locator]).named_by(Envelope(**envelope))
    return tenant and tenant.name


@pytest.mark.parametrize(
    ("locator", "value"),
    [
        ("header:tenant-id", Value("header", "tenant-id", "acme")),
        ("header:x.ctx.org", Value("header", "x.ctx", {"org": "7"})),
        ("input:4.context.org", Value("input", "4", {"context": {"org": 7}})),
        ("input:*.org", Value("input", "2", {"org": 7})),
        ("input:0.orgs.1", Value("input", "0", {"orgs": [1, 7]})),
        ("memo:tenant", Value("memo", "tenant", "acme")),
        ("search-attribute:Tenant", Value("search-attribute", "Tenant", ["acme"])),
        (lambda envelope: envelope.args[0]["org"], Value("input", "0", {"org": 7})),
    ],
)
def test_a_locator_finds_the_tenant_only_where_it_is(locator, value):
    assert named_by(locator, values=[value]) == "acme"
    assert named_by(locator, values=[Value("result", value.key, value.data)]) is None


def test_workflow_ids_and_namespaces_name_tenants():
    assert named_by("workflow-id:^([^/]+)/", workflow_id="acme-eu/loan-1") == "acme-eu"
    assert named_by("namespace", namespace="ns-acme") == "acme"


def test_a_function_finds_nothing_in_an_argument_of_another_type():
    def org(envelope):
        return envelope.args[0].get("org")

    assert named_by(org, values=[Value("input", "0", {"org": 7})]) == "acme"
    assert named_by(org, values=[Value("input", "0", "a note")]) is None


def test_a_function_that_fits_no_argument_is_named():
    start = Value("input", "0", {"org": 7})
    trace = Trace(messages=(Message(kind="start", time=datetime.now(UTC), values=(start,)),))
    policy = Policy(tenants=TENANTS, tenant_of=[lambda envelope: envelope.args[0].org])

    [problem] = always_raising([trace], policy, "isolation")

    assert "raised on every call, for example AttributeError" in problem


def test_true_is_not_tenant_one():
    assert named_by("input:0", values=[Value("input", "0", True)]) is None


@pytest.mark.parametrize("locator", ["headr:x", "header:", "input:tenant", "workflow-id:(", 3])
def test_a_bad_locator_is_named(locator):
    with pytest.raises(UsageError, match="tenant locator"):
        named_by(locator)


def test_a_queue_in_two_regions_is_refused():
    with pytest.raises(UsageError, match="eu and us"):
        Policy(regions={"eu": ["loans-*"], "us": ["*-us"]}).region("default", "loans-us")
