"""Deciding when a scenario is idle, and moving time."""
