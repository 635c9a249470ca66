"""Stage two's statistics: Welch's test on a value per user, for means, ratios and CUPED."""

import math
from dataclasses import dataclass

import numpy as np

from rankloop.core.arrays import Floats
from rankloop.online.experiments.effect import Effect
from rankloop.online.experiments.inference import Look, g_test, t_test

FEWEST_USERS = 10


@dataclass(frozen=True)
class Arm:
    """A metric in one arm, a value per user."""

    values: Floats
    denominators: Floats | None = None
    """Makes the metric a ratio of totals, such as clicks per search."""
    covariates: Floats | None = None
    """Something measured before the test, whose noise is taken out (CUPED)."""


def user_values(control: Arm, treatment: Arm) -> tuple[Floats, Floats]:
    """Values whose means are the metric, and whose variances are the metric's."""
    first, second = (_linear(arm.values, arm.denominators) for arm in (control, treatment))
    if control.covariates is None or treatment.covariates is None:
        return first, second
    covariates = np.concatenate([control.covariates, treatment.covariates])
    if not len(covariates) or not np.ptp(covariates):
        return first, second
    denominators = None
    if control.denominators is not None and treatment.denominators is not None:
        denominators = np.concatenate([control.denominators, treatment.denominators])
    pooled = _linear(np.concatenate([control.values, treatment.values]), denominators)
    centred = covariates - covariates.mean()
    noise = centred * (centred @ pooled) / (centred @ centred)
    return first - noise[: len(first)], second - noise[len(first) :]


def _linear(values: Floats, denominators: Floats | None) -> Floats:
    """The delta method. With nothing to divide by, there are no values."""
    if denominators is None:
        return values
    if not denominators.sum():
        return values[:0]
    ratio = values.sum() / denominators.sum()
    return ratio + (values - ratio * denominators) / denominators.mean()


def compare_arms(control: Floats, treatment: Floats, look: Look) -> Effect:
    sizes = np.array([len(control), len(treatment)])
    users = int(sizes.sum())
    if not sizes.all():
        return Effect(users, note="an arm has no values")
    means = float(control.mean()), float(treatment.mean())
    difference = means[1] - means[0]
    if sizes.min() < 2:
        return Effect(users, *means, difference, note="an arm has only one user")
    # Constants such as 0.1 leave a variance of rounding errors.
    if max(np.ptp(control), np.ptp(treatment)) <= 1e-13 * max(map(abs, means)):
        return Effect(users, *means, difference, note="no variance, so no test")
    variances = np.array([control.var(ddof=1), treatment.var(ddof=1)])
    parts = variances / sizes
    error = math.sqrt(parts.sum())
    freedom = 1 / float(((parts / parts.sum()) ** 2 / (sizes - 1)).sum())
    p_value = look.p_value(t_test(difference / error, freedom))
    margin = look.t(freedom) * error
    # A small arm that happens to lack the rare large values looks too precise to Welch's test.
    # Student's pooled variance is not fooled, so a decision needs both.
    pooled = math.sqrt(variances @ (sizes - 1) / (users - 2) * (1 / sizes).sum())
    evidence, note = max(p_value, look.p_value(t_test(difference / pooled, users - 2))), None
    if sizes.min() < FEWEST_USERS:
        evidence, note = 1.0, f"a decision needs {FEWEST_USERS} users in each arm"
    low, high = difference - margin, difference + margin
    return Effect(users, *means, difference, low, high, p_value, note, error, evidence, look)


def binary_g_test(control: Floats, treatment: Floats) -> float | None:
    """The G-test's p-value, if the metric is a yes or a no."""
    if not all(((arm == 0) | (arm == 1)).all() for arm in (control, treatment)):
        return None
    return g_test([[arm.sum(), len(arm) - arm.sum()] for arm in (control, treatment)])[1]


def without_outlier(control: Floats, treatment: Floats, look: Look) -> Effect | None:
    """The result without one user, if that user alone makes up most of the variance."""
    if min(len(control), len(treatment)) < 50:
        return None
    squares = np.concatenate([(arm - arm.mean()) ** 2 for arm in (control, treatment)])
    if squares.max() <= squares.sum() / 2:
        return None
    kept = np.arange(len(squares)) != squares.argmax()
    return compare_arms(control[kept[: len(control)]], treatment[kept[len(control) :]], look)
