"""Recording one revision's tests and replaying them on another's code."""
