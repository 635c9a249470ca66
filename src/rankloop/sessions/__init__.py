"""Ranking and next-query suggestion from search sessions.

From the bottom up: `logs` holds a log in memory and `reading` fills it. `learning` has what all
models share, `evaluation` measures them, and `counting`, `networks` and `auto` are the models.
`model` stores one, and `training` is the workflow.
"""
