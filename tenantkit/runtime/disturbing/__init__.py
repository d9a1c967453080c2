"""Running a recorded workflow again under one disturbance, with no real activity."""
