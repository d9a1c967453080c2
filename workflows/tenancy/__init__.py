"""Long-lived workflows that keep tenants within their limits and queue their reviews."""
