from dataclasses import replace
from functools import partial

import pytest

from tests.runtime.environment import SharedServer, forget_real_clusters
from tests.tools import require_tool


@pytest.fixture(autouse=True)
def _no_real_cluster(monkeypatch):
    forget_real_clusters(monkeypatch)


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
