import pytest

from tests.harness.environment import SharedServer, forget_real_clusters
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
