"""The residency suite."""
