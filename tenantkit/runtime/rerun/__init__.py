"""Running recorded histories again, on the code of today."""
