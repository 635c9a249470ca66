"""A trained session model, and the folder that stores it."""
