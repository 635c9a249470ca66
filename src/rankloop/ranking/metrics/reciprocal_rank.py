"""Reciprocal rank, whose mean over queries is MRR."""

import numpy as np

from rankloop.core.arrays import Floats
from rankloop.core.data import offsets_of
from rankloop.ranking.metrics.lists import Cut, Ranking


def reciprocal_rank(ranking: Ranking, cut: Cut) -> Floats:
    """1 / the place of the first relevant document, or 0 if the cut holds none.

    Of r relevant documents in a tie of m, the first is at place j with chance
    C(m - j, r - 1) / C(m, r).
    """
    judgments = ranking.judgments
    hits = ranking.hits(judgments.relevant, cut)
    leading = np.flatnonzero(ranking.among_relevant.above[hits.chosen] == 0)
    first = leading[np.diff(hits.query[leading], prepend=-1) > 0]
    alongside = ranking.among_relevant.tied[hits.chosen][first]
    places = np.minimum(hits.inside[first], hits.tied[first] - alongside + 1)

    hit, r = np.repeat(first, places), np.repeat(alongside, places)
    j = np.arange(len(hit)) - np.repeat(offsets_of(places)[:-1], places) + 1
    m = hits.tied[hit]
    log_factorial = np.cumsum(np.log(np.arange(m.max(initial=0) + 1).clip(1)))
    log_ratio = (log_factorial[m - j] - log_factorial[m]) + (
        log_factorial[m - r] - log_factorial[m - r - j + 1]
    )
    values = r * np.exp(log_ratio) / (hits.above[hit] + j)
    totals = np.bincount(hits.query[hit], values, judgments.queries)
    return np.where(judgments.relevant.counts > 0, totals, np.nan)
