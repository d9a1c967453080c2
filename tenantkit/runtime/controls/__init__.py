"""What suites may do to a scenario beyond what a test can. None of it is public."""
