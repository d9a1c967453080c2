"""What a platform tells the suites about itself."""
