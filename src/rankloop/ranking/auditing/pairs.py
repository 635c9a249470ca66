"""Pairs of rows from one query with different labels: what a ranker has to put in order."""

from dataclasses import dataclass

import numpy as np

from rankloop.core.arrays import Floats, Ints
from rankloop.core.data import RankingData, query_of_rows

_MOST_PAIRS, _FEWEST_PAIRS = 20_000, 3_000
_MOST_CELLS = 3_000_000


@dataclass(frozen=True)
class Pairs:
    rows: Ints
    """The rows that take part. `better` and `worse` are places in this array."""
    better: Ints
    worse: Ints
    evidence: int
    """Different rows on the scarcer side. Pairs share rows, so their count would overstate it."""


def sample_pairs(data: RankingData, labels: Floats) -> Pairs:
    """Every pair of a small table, or an even draw from the pairs of a large one.

    The draw is always the same, so that `audit` and `train` agree about what leaks.
    """
    query = query_of_rows(data.offsets)
    order = np.lexsort((labels, query))
    starts_grade = np.ones(data.rows, dtype=bool)
    starts_grade[1:] = (np.diff(labels[order]) != 0) | (np.diff(query) != 0)
    grade_start = np.maximum.accumulate(np.where(starts_grade, np.arange(data.rows), 0))
    # Number the pairs: each row owns one for every row of its query with a lower label.
    ends = np.cumsum(grade_start - data.offsets[query])
    wanted = np.clip(_MOST_CELLS // max(len(data.schema.names), 1), _FEWEST_PAIRS, _MOST_PAIRS)
    drawn = np.random.default_rng(0).choice(ends[-1], min(ends[-1], wanted), replace=False)
    owner = np.searchsorted(ends, drawn, side="right")
    partner = grade_start[owner] - (ends[owner] - drawn)
    rows, places = np.unique(order[np.concatenate((owner, partner))], return_inverse=True)
    better, worse = np.split(places, 2)
    return Pairs(rows, better, worse, min(len(np.unique(better)), len(np.unique(worse))))


@dataclass(frozen=True)
class Agreement:
    """How a column orders the pairs, read in whichever direction suits it."""

    right: int
    wrong: int
    tied: int
    missing: int

    @property
    def value(self) -> float:
        """The share of all pairs in the right order. A tie or a missing cell is half right."""
        undecided = self.tied + self.missing
        return (self.right + undecided / 2) / (self.right + self.wrong + undecided)


def agreement(values: Floats, pairs: Pairs) -> Agreement:
    """Count the pairs that `values`, one for each of `pairs.rows`, puts in order."""
    better, worse = values[pairs.better], values[pairs.worse]
    up, down = int(np.count_nonzero(better > worse)), int(np.count_nonzero(better < worse))
    tied = int(np.count_nonzero(better == worse))
    return Agreement(max(up, down), min(up, down), tied, len(better) - up - down - tied)
