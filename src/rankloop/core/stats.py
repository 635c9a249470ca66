"""Intervals and tests on a sample of independent values, such as one per query."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from rankloop.core.arrays import Floats

ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval. The interval is None where one value cannot give one."""

    mean: float
    low: float | None
    high: float | None

    def text(self, form: str = ".4f") -> str:
        return f"{self.mean:{form}} ({self.low:{form}} to {self.high:{form}})"


def standard_error(values: Floats) -> float:
    return float(np.std(values, ddof=1) / np.sqrt(len(values)))


def estimate(values: Floats) -> Estimate:
    """The mean of `values`, with Student's t interval."""
    mean = float(np.mean(values))
    if len(values) < 2:
        return Estimate(mean, None, None)
    margin = float(special.stdtrit(len(values) - 1, 1 - ALPHA / 2)) * standard_error(values)
    return Estimate(mean, mean - margin, mean + margin)


def holm(p_values: Floats) -> Floats:
    """Holm's step-down correction: p-values to compare with one level for the whole family."""
    order = np.argsort(p_values, kind="stable")
    scaled = p_values[order] * np.arange(len(order), 0, -1)
    corrected = np.empty(len(order))
    corrected[order] = np.minimum(np.maximum.accumulate(scaled), 1.0)
    return corrected
