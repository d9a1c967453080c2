"""After a fault, each effect happens once or is undone."""
