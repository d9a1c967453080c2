"""Collecting suites: giving them the `adapter` fixture, and naming rules that they have removed."""

from __future__ import annotations

import pytest

from tenantkit.suites.engine.pytest_outcomes import wants_adapter_fixture
from tenantkit.suites.engine.skipping import removed_rules


def ask_for_adapter(suite: pytest.Class) -> None:
    """pytest makes a test for each of a fixture's parameters only if it is asked for up front."""
    if wants_adapter_fixture(suite.obj):
        suite.add_marker(pytest.mark.usefixtures("adapter"))


def do_without_adapter(metafunc: pytest.Metafunc) -> None:
    """If there is no such fixture, the suite's set-up may assign one, or else the rule says so."""
    # pytest has no public way to ask whether a fixture exists.
    exists = metafunc._arg2fixturedefs.get("adapter")  # noqa: SLF001
    if not exists and "adapter" in metafunc.fixturenames:
        metafunc.fixturenames.remove("adapter")


def unlisted_rules(item: pytest.Item) -> list[str]:
    """A line of the summary for each rule of the test's suite that pytest cannot collect."""
    suite = item.getparent(pytest.Class)
    assert suite is not None
    why = "turned off with no reason: give one in `skip`"
    return [f"{suite.nodeid}::{name}: {why}" for name in removed_rules(suite.obj)]
