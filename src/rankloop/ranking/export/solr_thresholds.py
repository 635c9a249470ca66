"""Thresholds that land on a model's cuts after Solr has added its slack.

Solr goes left on `x <= threshold + 1e-6`, in float32. Taking the slack off is enough for most
cuts, but the sum cannot be every float: near zero it moves in steps of 1e-13. So a feature with
such a cut is first scaled up by a power of two, which loses nothing.
"""

from typing import NamedTuple

import numpy as np

from rankloop.ranking.forest.nodes import Cuts

SLACK = np.float32(1e-6)
SCALES = np.ldexp(np.float32(1), np.arange(127))


class Thresholds(NamedTuple):
    scale: float
    of_cut: dict[float, str]
    blur: float
    """How far the worst threshold falls short of its cut, in the feature's units. Mostly 0."""


def thresholds_for(cuts: Cuts) -> Thresholds:
    """The least scale at which all of a feature's cuts are met, or else the largest that fits."""
    with np.errstate(over="ignore"):
        scaled = SCALES[:, None] * cuts
    # No cut may overflow, and neither may a value overflow onto a cut at minus infinity.
    fits = np.all(np.isfinite(scaled) | (cuts == np.inf), axis=1)
    scaled = scaled[: max(1, np.count_nonzero(fits))]
    thresholds = scaled - SLACK
    too_high = thresholds + SLACK > scaled
    thresholds[too_high] = np.nextafter(thresholds[too_high], -np.inf)
    missed = thresholds + SLACK != scaled
    best = next(iter(np.flatnonzero(~missed.any(axis=1))), len(scaled) - 1)
    gaps = scaled[best, missed[best]] - (thresholds[best, missed[best]] + SLACK)
    return Thresholds(
        scale=float(SCALES[best]),
        of_cut=dict(zip(cuts.tolist(), map(java_float, thresholds[best]), strict=True)),
        blur=float(gaps.max(initial=0)) / float(SCALES[best]),
    )


def java_float(number: float) -> str:
    """The shortest text from which Java's `Float.parseFloat` gets this float32."""
    return str(np.float32(number)).replace("inf", "Infinity")
