"""What an SQL statement does, and to whose rows. Most of it imports sqlglot, which is slow."""
