"""The recovery and chaos suites."""
