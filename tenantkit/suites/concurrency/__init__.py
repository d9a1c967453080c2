"""The concurrency suite."""
