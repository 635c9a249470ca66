"""The public functions. Each reads its inputs and calls one workflow."""
