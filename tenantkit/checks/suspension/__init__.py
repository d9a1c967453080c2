"""Suspended tenants."""
