"""What the checks make of each kind of call and declaration, on hand-built traces."""

from datetime import UTC, datetime

import pytest

from tenantkit import Call, Destination, Policy, Tenant, Trace
from tenantkit.checks import OutsideCall, Value
from tenantkit.checks.destinations import flows_of
from tenantkit.checks.isolation.destinations import destination_isolation
from tenantkit.checks.isolation.holdings import Holding
from tenantkit.checks.isolation.leaks import find_leaks
from tenantkit.checks.residency.destinations import destination_residency
from tests.observers.sender import found

NOW = datetime(2030, 1, 1, tzinfo=UTC)
TENANTS = [Tenant("north", region="eu", parent=Tenant("group")), Tenant("south", region="us")]
CANARIES = {"north": "canary0a1b2c3d4e", "south": "canary5f6a7b8c9d"}
UNREAD = ("outside/not-observed", "inconclusive")
FOREIGN = ("isolation/foreign-destination", "violation")
ABROAD = ("residency/destination", "violation")


def judged(url, *destinations, canaries=CANARIES, owner="north", **call):
    call = {"kind": "connection", "is_read": False, "tenant": owner} | call
    trace = Trace(
        calls=(Call(name="send", tenant=owner, started=NOW),),
        outside_calls=(OutsideCall(destination=url, step="send", time=NOW, **call),),
        canaries=canaries,
        destinations=destinations,
        is_outside_observed=True,
        seed=1,
    )
    policy = Policy(tenants=TENANTS)
    isolation = destination_isolation(trace, policy, list(flows_of(trace, policy)))
    return found([isolation]), found([destination_residency(trace, policy)])


@pytest.mark.parametrize(
    ("declared", "isolation", "residency"),
    [
        ([], {UNREAD}, {UNREAD}),
        ([Destination("cache:1"), Destination("file:///*")], {UNREAD}, {UNREAD}),
        ([Destination("cache")], set(), set()),
        ([Destination("cache", region="us")], set(), {ABROAD}),
        ([Destination("*"), Destination("cache:6379", region="us")], set(), {ABROAD}),
        ([Destination("cache", tenant="south")], {FOREIGN}, set()),
        ([Destination("cache", tenant="north")], set(), set()),
        ([Destination("cache", tenant="group")], set(), set()),
        ([Destination("redis://cache/1", tenant="south")], set(), set()),
        (
            [Destination("cache", tenant="south"), Destination("cache/0", tenant="north")],
            set(),
            set(),
        ),
        ([Destination("cache/1", region="us"), Destination("cache/0", region="eu")], set(), set()),
    ],
)
def test_a_connection_that_is_not_read(declared, isolation, residency):
    assert judged("tcp://cache:6379", *declared) == (isolation, residency)


def test_a_local_socket_is_declared_by_its_path():
    assert judged("unix:///run/cache", Destination("file:///*"))[0] == {UNREAD}
    assert judged("unix:///run/cache", Destination("unix:///run"))[0] == set()


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ({"kind": "http"}, {UNREAD}),
        ({"kind": "http", "is_read": True}, set()),
        ({"kind": "file"}, set()),
        ({"kind": "file", "unread_because": "its hook has moved"}, {UNREAD}),
        ({"tenant": None}, {UNREAD}),
        ({"owner": None}, set()),
        ({"canaries": {}}, set()),
    ],
)
def test_which_unread_calls_are_gaps(call, expected):
    assert judged("x://place:1/", **call) == (expected, expected)


def test_a_leak_into_one_id_in_two_namespaces_is_two_leaks():
    values = [Value("input", "0", CANARIES["north"])]
    holdings = [Holding("south", values, "event", "", "", "id", namespace=name) for name in "ab"]

    assert len(find_leaks(Trace(canaries=CANARIES), holdings)[0]) == 2
