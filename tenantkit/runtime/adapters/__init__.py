"""Calling and validating a platform's adapter."""
