"""Checks of a case whose steps ended, or whose messages came, in another order."""
