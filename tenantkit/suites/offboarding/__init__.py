"""The offboarding suite."""
