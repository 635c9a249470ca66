"""Experiments: who sees what, and the verdict on what they did."""

from rankloop.online.experiments.assignment import assign
from rankloop.online.experiments.experiment import Experiment
from rankloop.online.experiments.result import Analysis
from rankloop.online.experiments.settings import Settings
from rankloop.online.experiments.workflow import analyze_log

__all__ = ["Analysis", "Experiment", "Settings", "analyze_log", "assign"]
