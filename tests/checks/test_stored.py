"""Whose records a step returned, and what its case did to a store, on hand-built traces."""

from datetime import UTC, datetime

import pytest

from tenantkit import Call, Policy, Tenant, Trace
from tenantkit.checks.isolation.stored import check_stored
from tenantkit.model.history import Value
from tenantkit.model.ownership import Ownership
from tenantkit.model.stored import Inventory, Item

GROUP = Tenant("group")
POLICY = Policy(
    tenants=[Tenant("north", ids=[1], parent=GROUP), Tenant("north-2", ids=[2], parent=GROUP)],
    tenant_of=["input:0.org.id", "input:0.id"],
)


def step(tenant="north", order=2, result=None, given=None, **fields):
    values = Value("input", "0", given), Value("result", "0", result)
    when = {"started": datetime(2030, 1, 1, tzinfo=UTC), "start_order": order, "end_order": order}
    return Call(name="fetch", tenant=tenant, step_id=str(order), values=values, **when, **fields)


def codes(**parts):
    return [finding.code for finding in check_stored(Trace(**parts), POLICY).findings]


@pytest.mark.parametrize(
    ("call", "is_leak"),
    [
        (step(result={"rows": [{"tenant": "north"}, {"tenantId": "north-2"}]}), True),
        (step(result={"org_id": 2}), True),
        (step(result={"org_id": 1}), False),
        (step(result={"id": 2, "note": "north-2"}), False),
        (step(result={"tenant": "group"}), False),
        (step(result={"tenant": "somebody"}), False),
        (step(result={"tenant": "north-2"}, stubbed=True), False),
        (step(result={"tenant": "north-2"}, given={"org": {"id": 2}}), False),
        (step(tenant=None, result={"tenant": "north-2"}), False),
    ],
)
def test_a_result_that_another_tenant_owns(call, is_leak):
    assert codes(calls=(call,)) == ["isolation/foreign-data"] * is_leak


def held(order, *items, **fields):
    return Inventory(store="memory://", order=order, items=items, is_declared=True, **fields)


THEIRS = Item(store="memory://", key="k", owner="north-2", basis="field")


@pytest.mark.parametrize(
    ("calls", "after", "is_blamed"),
    [
        ([step()], held(9), True),
        ([step()], held(9, THEIRS), False),
        ([step()], held(9, unread_because="it is too large"), False),
        ([step(), step("north-2", 3)], held(9), False),
        ([step(), step(None, 3)], held(9), False),
        ([step(order=10)], held(9), False),
    ],
)
def test_a_loss_is_blamed_only_on_a_tenant_that_worked_alone(calls, after, is_blamed):
    found = codes(calls=tuple(calls), inventories=(held(1, THEIRS), after))

    assert found == ["isolation/foreign-write"] * is_blamed


def test_the_owner_in_a_key():
    keys = ["a/north/b", "north-2:b", "northern", "page/2", "org:2", "group/north", "north/north-2"]

    owners = [Ownership(POLICY).of_key(key) for key in keys]

    assert owners == ["north", "north-2", None, None, "north-2", "north", None]
