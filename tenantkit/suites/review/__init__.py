"""The review suite."""
