"""The budget suite."""
