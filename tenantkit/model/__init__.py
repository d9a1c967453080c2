"""Plain data shared by every layer. Imports neither temporalio nor pytest."""
