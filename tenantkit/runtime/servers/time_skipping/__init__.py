"""Temporal's time-skipping test server, written in Java, and every workaround that it needs."""
