"""Models that count words and queries, and need no network."""
