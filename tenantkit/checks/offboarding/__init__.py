"""Deleted tenants."""
