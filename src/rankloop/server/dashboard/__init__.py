"""The pages of the dashboard. Their buttons call the same API as any other client."""
