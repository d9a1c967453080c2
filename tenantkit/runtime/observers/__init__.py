"""Recording what clients, activities and workflows do, without changing any of it."""
