"""What is wrong with a table of judgments."""

from rankloop.ranking.auditing.leaks import find_leaks

__all__ = ["find_leaks"]
