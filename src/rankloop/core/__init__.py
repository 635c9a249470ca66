"""Plain types and small tools that every other folder uses."""
