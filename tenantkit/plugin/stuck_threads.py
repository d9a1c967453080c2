"""Ending a harness's test, and then pytest, although the platform's code blocks a thread."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tenantkit.runtime.hangs.overstaying import Overstaying

_OVERSTAYING: pytest.StashKey[Overstaying] = pytest.StashKey()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """The harness leaves such a thread behind, but its pool waits for it as the test ends."""
    if "tenant_harness" not in getattr(item, "fixturenames", ()):
        return (yield)
    from tenantkit.runtime.hangs.overstaying import Overstaying

    seconds = item.config.getoption("--tenantkit-timeout") / 2
    overstaying = item.config.stash.setdefault(_OVERSTAYING, Overstaying(seconds))
    with overstaying.around_test():
        overstaying.mind_joins()
        return (yield)


def pytest_sessionfinish(session: pytest.Session) -> None:
    """Python waits for it too."""
    if overstaying := session.config.stash.get(_OVERSTAYING, None):
        overstaying.at_exit(lambda: int(session.exitstatus))
