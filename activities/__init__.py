"""The loan platform's activities."""
