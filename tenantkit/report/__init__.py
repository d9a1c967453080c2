"""Turning verdicts and traces into text, JSON, JUnit and HTML."""
