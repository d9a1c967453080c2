"""The message suite."""
