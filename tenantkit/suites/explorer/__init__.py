"""The branch explorer."""
