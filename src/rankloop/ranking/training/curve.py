"""How quality grows with the number of trees. It is for the reader: nothing is chosen by it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rankloop.core.arrays import Floats
from rankloop.core.data import offsets_of
from rankloop.ranking.forest import Forest
from rankloop.ranking.training.fitting import Fitted
from rankloop.ranking.training.pool import Sample

_SHARES = np.linspace(0, 1, 16)[1:] ** 2


@dataclass(frozen=True)
class Curve:
    trees: Sequence[int]
    train: Sequence[float]
    test: Sequence[float]


@dataclass(frozen=True, eq=False)
class Trace:
    """One round's curve, with a row for each stage and a column for each query."""

    trees: Floats
    train: Floats
    test: Floats


def trace(fitted: Fitted, train: Sample, test: Sample) -> Trace | None:
    """At each stage, every booster has grown the same share of its trees."""
    forest, counts = fitted.fit.scorer, np.array([*fitted.fit.trees.values()])
    if not isinstance(forest, Forest):
        return None
    grown = np.ceil(np.outer(_SHARES, counts)).astype(np.int64)
    ends = offsets_of(counts)[:-1] + np.vstack((0 * counts, grown))
    stages = [
        [forest.slice(start, stop) for start, stop in zip(*span, strict=True) if start < stop]
        for span in pairwise(ends)
    ]

    def quality(sample: Sample) -> Floats:
        block = fitted.inputs(sample.features)
        steps = [sum((part.score(block) for part in s), np.zeros(len(block))) for s in stages]
        return np.array([sample.quality(scores) for scores in np.cumsum(steps, axis=0)])

    return Trace(grown.sum(axis=1).astype(np.float64), quality(train), quality(test))


def pooled(traces: Sequence[Trace]) -> Curve | None:
    if not traces:
        return None
    return Curve(
        np.mean([t.trees for t in traces], axis=0).round().astype(int).tolist(),
        np.hstack([t.train for t in traces]).mean(axis=1).tolist(),
        np.hstack([t.test for t in traces]).mean(axis=1).tolist(),
    )
