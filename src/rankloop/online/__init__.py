"""Experiments on users: interleaving, event logs, verdicts and simulation."""
