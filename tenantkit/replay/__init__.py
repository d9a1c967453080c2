"""Replaying histories against workflow code."""
