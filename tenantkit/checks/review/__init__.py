"""Only an approval opens a review's gate."""
