"""Ending a scenario that cannot go on."""
