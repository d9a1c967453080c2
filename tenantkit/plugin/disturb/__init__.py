"""`--tenantkit-disturb`: each passing watched test is the adapter for more scenarios."""
