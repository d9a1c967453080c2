"""Keeping tests away from the developer's own Temporal settings."""

import os


def forget_real_clusters(monkeypatch):
    """Drop the TEMPORAL_* variables, and replace the profile file with an empty one."""
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", os.devnull)
