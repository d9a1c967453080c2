"""Reading back what stores hold, and reducing it to what a trace may keep."""
