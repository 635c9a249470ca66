"""A file per command, each defining `command`: parse, call, print."""
