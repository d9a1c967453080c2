import pytest

from tests.replay import knobs
from tests.replay.recording import recorded


@pytest.fixture(params=["time-skipping", "dev"])
def either_server(request):
    """Histories by name, from each server in turn."""
    return recorded(request.param)


@pytest.fixture
def histories():
    return recorded("time-skipping")


@pytest.fixture
def edit(monkeypatch, histories):
    """Changes the workflows' code, once the histories are recorded."""
    return lambda change: monkeypatch.setattr(knobs, "CHANGE", change)
