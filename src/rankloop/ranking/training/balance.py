"""Two ways to make rare grades count for more."""

import numpy as np

from rankloop.core.arrays import Floats, Ints

_MOST_WEIGHT = 10
_MOST_CLASSES = 10


def query_weights(grades: Floats, offsets: Ints) -> Floats:
    """Each query's weight is the mean rarity of its rows.

    Weights go to queries since YetiRank in effect ignores those of rows, and XGBoost refuses them.
    """
    weights = np.add.reduceat(_rarity(grades), offsets[:-1]) / np.diff(offsets)
    return weights / weights.mean()


def copies(grades: Floats) -> Ints:
    """How many times each row should stand in its query."""
    return np.rint(_rarity(grades)).astype(np.int64)


def _rarity(grades: Floats) -> Floats:
    """For each row, how many times commoner than its own grade the commonest is."""
    if len(np.unique(grades)) > _MOST_CLASSES:
        grades = np.ceil(grades / grades.max() * 4)
    _, classes, counts = np.unique(grades, return_inverse=True, return_counts=True)
    return np.minimum(counts.max() / counts, _MOST_WEIGHT)[classes]
