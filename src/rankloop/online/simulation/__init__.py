"""Simulated users meet real rankers: to plan an experiment, and to compare methods."""

from rankloop.online.simulation.result import Simulation
from rankloop.online.simulation.settings import Settings
from rankloop.online.simulation.workflow import simulate_experiment

__all__ = ["Settings", "Simulation", "simulate_experiment"]
