"""Observers of what activities send outside Temporal: requests, statements and files."""
