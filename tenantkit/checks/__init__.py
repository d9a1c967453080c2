"""Checks: pure functions from a trace and a policy to a verdict."""
