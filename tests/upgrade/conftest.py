import pytest


@pytest.fixture
def lean_pytest(monkeypatch):
    """The pytest that a test starts loads no other plugin than ours, and so starts quickly."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "tenantkit.plugin")
