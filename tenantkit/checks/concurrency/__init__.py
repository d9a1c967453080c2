"""Concurrency caps."""
