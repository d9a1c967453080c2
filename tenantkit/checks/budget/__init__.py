"""No tenant overspends."""
