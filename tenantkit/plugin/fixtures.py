"""The fixtures, and running the tests that use them."""

from __future__ import annotations

import asyncio
import inspect
import sys
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

import pytest

from tenantkit import NOT_CHECKED
from tenantkit.model.errors import NeedsTimeSkipping
from tenantkit.plugin.options import settings_for
from tenantkit.stash import SCENARIOS

if TYPE_CHECKING:
    from tenantkit.config.settings import Settings
    from tenantkit.runtime.harness import Harness


@pytest.fixture
def tenantkit_settings(request: pytest.FixtureRequest) -> Settings:
    """The settings from the command line. Override it to change them for some tests."""
    return settings_for(request.config, request.node)


@pytest.fixture
def tenant_harness(
    request: pytest.FixtureRequest, tenantkit_settings: Settings
) -> Callable[..., Harness]:
    """Builds a `Harness`: `async with tenant_harness(adapter) as kit`.

    It is not an async fixture, which could run on another event loop than the test and hang.
    """
    from tenantkit.runtime.harness import Harness

    harnesses = request.node.stash[SCENARIOS] = []

    def build(*args: Any, **options: Any) -> Harness:
        __tracebackhide__ = True
        harness = Harness(*args, **{"settings": tenantkit_settings, **options})
        harnesses.append(harness)
        return harness

    return build


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Run an async test that uses the harness, if no other plugin has claimed it."""
    claimed = pyfuncitem.get_closest_marker("asyncio") or "anyio_backend" in pyfuncitem.funcargs
    test = pyfuncitem.obj
    if SCENARIOS not in pyfuncitem.stash or claimed or not inspect.iscoroutinefunction(test):
        return None
    wanted = inspect.signature(test).parameters
    asyncio.run(test(**{name: v for name, v in pyfuncitem.funcargs.items() if name in wanted}))
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """On a real-time server, skip and list a test that has to skip time."""
    __tracebackhide__ = True
    try:
        return (yield)
    except BaseException as error:
        if SCENARIOS in item.stash:
            from tenantkit.plugin.failures import raise_cause_of_interruption

            raise_cause_of_interruption(item, error)
            if isinstance(error, NeedsTimeSkipping):
                item.user_properties.append((NOT_CHECKED, f"needs time skipping: {error}"))
                pytest.skip(f"needs time skipping: {error}")
        raise


def pytest_runtest_logfinish() -> None:
    """Take off the hooks that a test's mocks have put back since their scenario ended."""
    if patches := sys.modules.get("tenantkit.runtime.observers.patches"):
        patches.remove_leftovers()
