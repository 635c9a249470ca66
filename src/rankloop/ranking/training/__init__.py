"""From a table of judgments to a model, and an honest measure of it."""

from rankloop.ranking.training.recipe import Recipe
from rankloop.ranking.training.result import Training
from rankloop.ranking.training.workflow import train_model

__all__ = ["Recipe", "Training", "train_model"]
