"""A testing toolkit for multi-tenant Temporal workflows."""
