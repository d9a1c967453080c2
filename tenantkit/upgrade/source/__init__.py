"""Reading a copy of a repository without running it."""
