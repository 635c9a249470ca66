"""What all session models share: their two jobs, their settings, and the rule of privacy."""
