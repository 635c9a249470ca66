"""The networks themselves, and their layers."""
