"""Observing tests that set up their own environments and workers."""
