"""The table of fault kinds is the one list of them."""

import re
from typing import get_args

import pytest

from tenantkit import Fault, UsageError
from tenantkit.model.fault import KINDS, FaultKind
from tests.api.surface import ROOT


def test_the_type_and_the_manual_name_each_kind_in_the_table():
    shown = re.findall(r"`([a-z-]+)`", (ROOT / "docs/faults.md").read_text())

    assert get_args(FaultKind) == tuple(KINDS)
    assert set(KINDS) <= set(shown)


@pytest.mark.parametrize("kind", ["delay", "delay-task"])
def test_a_kind_that_delays_needs_a_length(kind):
    with pytest.raises(UsageError, match="needs `delay` or `up_to`"):
        Fault(kind)


@pytest.mark.parametrize(
    ("kind", "at_remote", "at_local"),
    [("lose-ack", False, True), ("crash-after", True, True), ("hang", False, False)],
)
def test_only_a_crash_loses_a_local_activitys_acknowledgement(kind, at_remote, at_local):
    crashes = [KINDS[kind].crashes_at(is_local=is_local) for is_local in (False, True)]

    assert crashes == [at_remote, at_local]
