"""Intervals and paired tests over queries."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from rankloop.core.arrays import Floats
from rankloop.core.stats import ALPHA, Estimate, estimate, holm, standard_error
from rankloop.ranking.evaluation.result import Change, Comparison, Movers
from rankloop.ranking.metrics import Metric

Values = Mapping[str, Mapping[str, Floats]]
"""By system and then by metric, a value for each query."""
Pair = tuple[str, str]
"""A control and a treatment."""

_ROUNDING = 1e-10
_MOVERS = 10


def mean_of(values: Floats, metric: Metric) -> Estimate:
    return Estimate(*_interval(values[~np.isnan(values)], metric.family.lowest, 1.0))


def compare(values: Values, metric: Metric, pair: Pair) -> Comparison:
    """A paired t-test. It stays undecided until `decide` has seen its whole family."""
    differences = _differences(values, metric, pair)
    differences = differences[~np.isnan(differences)]
    span = 1.0 - metric.family.lowest
    mean, low, high = _interval(differences, -span, span)
    if not differences.any():
        low, high, p_value = 0.0, 0.0, 1.0
    elif np.ptp(differences) < _ROUNDING:
        # With no spread there is no t, so this is the sign test.
        p_value = 2 * 0.5 ** len(differences)
    else:
        t = abs(mean) / standard_error(differences)
        p_value = float(2 * special.stdtr(len(differences) - 1, -t))
    wins, losses = int((differences > 0).sum()), int((differences < 0).sum())
    return Comparison(metric.name, *pair, mean, low, high, p_value, 1.0, "undecided", wins, losses)


def decide(family: Sequence[Comparison]) -> tuple[Comparison, ...]:
    decided = []
    for test, p_value in zip(family, holm(np.array([t.p_value for t in family])), strict=True):
        if p_value < ALPHA and test.decision != "invalid":
            test = replace(test, decision="treatment" if test.difference > 0 else "control")
        decided.append(replace(test, corrected_p_value=float(p_value)))
    return tuple(decided)


def find_movers(values: Values, metric: Metric, pair: Pair, query_ids: Sequence[str]) -> Movers:
    control, treatment = (values[system][metric.name] for system in pair)

    def most(gains: Floats) -> tuple[Change, ...]:
        top = np.argsort(-gains, kind="stable")[: min(_MOVERS, int((gains > 0).sum()))]
        return tuple(Change(query_ids[q], float(control[q]), float(treatment[q])) for q in top)

    differences = _differences(values, metric, pair)
    return Movers(metric.name, *pair, won=most(differences), lost=most(-differences))


def _differences(values: Values, metric: Metric, pair: Pair) -> Floats:
    control, treatment = (values[system][metric.name] for system in pair)
    return np.where(np.abs(treatment - control) < _ROUNDING, 0.0, treatment - control)


def _interval(values: Floats, lowest: float, highest: float) -> tuple[float, float, float]:
    """The mean and its 95% interval, within the range that the values can take."""
    t = estimate(values)
    if t.low is not None and t.high is not None and np.ptp(values) >= _ROUNDING:
        return t.mean, max(t.low, lowest), min(t.high, highest)
    # A few equal values prove little: this share of all queries could differ, and none be drawn.
    unseen = 1 - (ALPHA / 2) ** (1 / len(values))
    return t.mean, t.mean - unseen * (t.mean - lowest), t.mean + unseen * (highest - t.mean)
