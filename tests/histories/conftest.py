import pytest

from tests.replay.recording import recorded


@pytest.fixture(scope="session")
def order():
    """A real history with an activity, a timer, a child, a signal and a continue-as-new."""
    return recorded("time-skipping")["order"]
