"""The HTML report and its drawings."""
