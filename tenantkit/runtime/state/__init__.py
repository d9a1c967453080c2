"""What is known of a running scenario."""
