"""Drafting a policy from traces, and an adapter from what a watched test did."""
