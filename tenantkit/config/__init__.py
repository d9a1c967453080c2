"""What users configure: settings, pyproject.toml, policy files and `MODULE:NAME`."""
