"""`auto`: signals that work on a hundred sessions, weighed by a small learner."""
