"""Running scenarios on a real Temporal server."""
