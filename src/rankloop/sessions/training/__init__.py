"""The workflow of training: set sessions apart, measure each model, and fit the first."""
