"""Platforms that are as unlike the loan platform, and each other, as real ones are."""
