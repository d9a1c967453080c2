import pytest

from tests.runtime.environment import forget_real_clusters


@pytest.fixture(autouse=True)
def _no_real_cluster(monkeypatch):
    forget_real_clusters(monkeypatch)
