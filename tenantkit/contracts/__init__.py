"""Checking and generating values from their declared types."""
