"""Drafting an adapter from what a watched test did."""
