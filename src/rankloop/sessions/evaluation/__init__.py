"""How good rankings and suggestions are, with intervals that allow for searches being alike."""
