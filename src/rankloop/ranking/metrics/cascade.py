"""Expected reciprocal rank: a user reads down the list, and stops when satisfied."""

import numpy as np
from numba import njit

from rankloop.core.arrays import Floats, Ints
from rankloop.ranking.metrics.lists import Cut, Ranking
from rankloop.ranking.metrics.ndcg import exponential_gain


def expected_reciprocal_rank(ranking: Ranking, cut: Cut) -> Floats:
    """The expected value of 1 / the place at which the user stops.

    A document stops the user with chance (2^label - 1) / 2^top, where top is the highest label
    of all queries, and at least 1.
    """
    judgments = ranking.judgments
    hits = ranking.hits(judgments.gaining, cut)
    order = np.lexsort((hits.above, hits.query))
    labels = judgments.labels[judgments.gaining.index[hits.chosen][order]]
    top = float(judgments.labels.max(initial=max(judgments.top, 1)))
    stops = labels / top if ranking.convention.labels_are_chances else exponential_gain(labels, top)
    totals = np.where(judgments.gaining.counts > 0, 0.0, np.nan)
    places = (hits.above[order], hits.tied[order], hits.inside[order])
    _cascade(stops, hits.query[order], *places, np.empty(hits.inside.max(initial=0) + 1), totals)
    return totals


@njit(cache=True, nogil=True)
def _cascade(
    stops: Floats,
    query: Ints,
    above: Ints,
    tied: Ints,
    inside: Ints,
    passes: Floats,
    totals: Floats,
) -> None:
    start, reach = 0, 1.0
    while start < len(stops):
        if start and query[start] != query[start - 1]:
            reach = 1.0
        end, stopping = start, 0.0
        while end < len(stops) and query[end] == query[start] and above[end] == above[start]:
            stopping += stops[end]
            end += 1
        # The chance of passing j of the tie is below exp(-j * mean stop), which soon is nothing.
        depth = int(min(inside[start], 40 * tied[start] / max(stopping, 1e-9) + 1))

        # passes[j]: the chance of passing j documents drawn from the first `size` of the tie.
        # Those that never stop anyone come first; each other is among the j with chance j / size.
        for j in range(depth + 1):
            passes[j] = 1.0
        size = tied[start] - (end - start)
        for row in range(start, end):
            size += 1
            for j in range(min(size, depth), 0, -1):
                passes[j] += (passes[j - 1] * (1 - stops[row]) - passes[j]) * (j / size)

        for j in range(1, depth + 1):
            totals[query[start]] += reach * (passes[j - 1] - passes[j]) / (above[start] + j)
        reach *= passes[depth]
        start = end
