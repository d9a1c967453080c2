"""Suites that a platform reuses by subclassing."""
