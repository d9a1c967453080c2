"""Which workflow transitions the tests took."""
