"""The loop on generated data."""
