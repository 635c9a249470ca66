"""A session log in memory: its text, its arrays, and how it is divided."""
