import gc
from dataclasses import replace
from functools import partial

import pytest

# pytester unloads what a run in this process was the first to import, and leaves stale classes.
import tenantkit.suites.engine.suite  # noqa: F401
from tests.runtime.environment import SharedServer, forget_real_clusters
from tests.stores import redis_url, s3, valkey_server  # noqa: F401
from tests.tools import require_tool

# For the runs of pytest that tests start, which spend half of their start-up on plugins.
FEWER_PLUGINS = (
    "-p no:faker -p no:hypothesispytest -p no:platformdirs -p no:respx -p no:time_machine"
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("early"))


def pytest_collection_finish():
    gc.set_threshold(10_000)


def pytest_runtest_logstart():
    # Left to pile up, garbage takes seconds to collect, and the SDK takes that for a deadlock.
    gc.collect()
    gc.freeze()  # Or each full collection walks every library that any test imports.


@pytest.fixture(autouse=True)
def _no_real_cluster(monkeypatch):
    forget_real_clusters(monkeypatch)


@pytest.fixture(autouse=True, scope="session")
def _fewer_plugins():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_ADDOPTS", FEWER_PLUGINS)
        yield


@pytest.fixture
def pytester(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", FEWER_PLUGINS)  # It has just been removed.
    return pytester


@pytest.fixture(scope="session")
def dev_server():
    """A dev server on loopback that stands for a cluster that others use too."""
    require_tool("temporal", "temporalio-cli")
    server = SharedServer()
    yield server
    server.stop()


@pytest.fixture
def on_dev(tenantkit_settings):
    require_tool("temporal", "temporalio-cli")
    return replace(tenantkit_settings, server="dev")


@pytest.fixture(params=["time-skipping", "dev"])
def on_each_server(request, tenant_harness, tenantkit_settings):
    """Builds a harness, once for each server that a scenario starts by itself."""
    settings = request.getfixturevalue("on_dev") if request.param == "dev" else tenantkit_settings
    return partial(tenant_harness, settings=settings)
