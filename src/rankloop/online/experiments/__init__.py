"""Experiments: who sees what, and the verdict on what they did."""

from rankloop.online.experiments.assignment import assign
from rankloop.online.experiments.experiment import Experiment

__all__ = ["Experiment", "assign"]
