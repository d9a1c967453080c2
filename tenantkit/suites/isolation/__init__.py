"""The isolation suite."""
