"""When two tenants' uses of one file, object or key are a finding."""

from datetime import UTC, datetime

import pytest

from tenantkit import Policy, Tenant
from tenantkit.checks.isolation.collisions import collisions_in
from tenantkit.model.outside import OutsideCall
from tenantkit.model.stored import Item
from tenantkit.model.trace import Trace

GROUP = Tenant("group")
POLICY = Policy(tenants=[Tenant(name, parent=GROUP) for name in ("a", "b")])
COLLIDES = [("isolation/id-collision", "violation")]
WARNS = [("isolation/shared-cache", "warning")]
OF_A_CASE = {"has_case_key": True}


def calls(story, item):
    """Each step is a tenant (`-` for none), a verb, and the content."""
    for tenant, verb, *content in map(str.split, story.split(", ")):
        fields = {"": content[0]} if content else {}
        canaries = tuple(one for one in content if one in ("a", "b"))
        items = (Item(store="s", key="k", fields=fields, canaries=canaries, **item),)
        part = {"reads": "read", "deletes": "deleted"}.get(verb, "written")
        yield OutsideCall(
            kind="redis",
            destination="s",
            tenant=tenant.strip("-") or None,
            run_id=tenant,
            time=datetime.fromtimestamp(0, UTC),
            write={"adds": "adds", "reads": ""}.get(verb, "replaces"),
            took_effect=verb not in ("reads", "tries"),
            **{part: items},
        )


@pytest.mark.parametrize(
    ("story", "item", "expected"),
    [
        ("a sets 1, b sets 2", {}, COLLIDES),
        ("a adds 1, b sets 2", {}, COLLIDES),
        ("a sets 1, a deletes, b sets 1", {}, COLLIDES),
        ("a sets 1, b tries 1", {}, COLLIDES),
        ("a adds 1, b adds 1", OF_A_CASE, COLLIDES),
        ("- sets a, - sets b", OF_A_CASE, COLLIDES),
        ("a sets 1, b reads 1", OF_A_CASE, [("isolation/foreign-data", "violation")]),
        (
            "- sets a",
            {"owner": "b", "basis": "key"},
            [("isolation/foreign-write", "violation")],
        ),
        ("a sets a, b deletes a", {}, [("isolation/foreign-write", "violation")]),
        ("a sets 1, b deletes 1", {}, []),
        ("a sets 1, b sets 1", {}, []),
        ("a sets 1, b reads 1", {}, WARNS),
        ("a sets 1, a sets 2", OF_A_CASE, []),
        ("a sets 1, b sets 2", {"is_shared": True}, []),
        ("a sets a, b sets b", {"owner": "group", "basis": "key"}, []),
        ("a adds a, b adds b", {}, []),
        ("a adds 1, b reads 1", {}, []),
        ("a reads 0, a sets 1, b reads 1, b sets 2", {}, []),
        ("a adjusts, b adjusts", {}, []),
        ("- sets a, - sets b", {}, []),
    ],
)
def test_uses_of_one_item(story, item, expected):
    findings = collisions_in(Trace(outside_calls=tuple(calls(story, item))), POLICY)

    assert [(finding.code, finding.severity) for finding in findings] == expected
