"""No tenant's data, identity or keys reach another."""
