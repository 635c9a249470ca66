"""Rank correlations between a query's scores and its labels.

A query whose labels are all equal has no order to find, and is left out. One whose scores are
all equal gets 0, as a random order does: leaving it out would flatter a model that gives up.
"""

import numpy as np
from numba import njit

from rankloop.core.arrays import Floats, Ints
from rankloop.core.data import query_of_rows
from rankloop.core.errors import InputError
from rankloop.ranking.metrics.lists import Cut, Ranking
from rankloop.ranking.metrics.standing import Standing, stand_together


def spearman(ranking: Ranking, cut: Cut) -> Floats:
    """Pearson's correlation of the two sets of ranks, with a tie's mean rank for its members."""
    query, by_score, by_label = _standings(ranking)
    sizes = ranking.judgments.sizes
    x, y = (side.above + (side.tied - sizes[query]) / 2 for side in (by_score, by_label))
    return _correlation(*(np.bincount(query, part, len(sizes)) for part in (x * y, x * x, y * y)))


def kendall(ranking: Ranking, cut: Cut) -> Floats:
    """Tau-b: (agreeing - disagreeing pairs) / sqrt(pairs untied in score * untied in label)."""
    query, by_score, by_label = _standings(ranking)
    offsets, sizes = ranking.judgments.offsets, ranking.judgments.sizes
    order = np.argsort(offsets[query] + by_score.above)
    balance = np.zeros(len(sizes))
    seen = np.zeros(sizes.max(initial=0) + 1, np.int64)
    _balance(by_score.tied[order], by_label.above[order], offsets, seen, balance)
    untied = (np.bincount(query, side.above, len(sizes)) for side in (by_score, by_label))
    return _correlation(balance, *untied)


def _standings(ranking: Ranking) -> tuple[Ints, Standing, Standing]:
    judgments = ranking.judgments
    if judgments.judged is not None:
        raise InputError(
            "spearman and kendall need a score and a label for every document, which TREC files "
            "do not give. Choose another metric, such as ndcg."
        )
    return (
        query_of_rows(judgments.offsets),
        stand_together(ranking.scores, judgments.offsets),
        stand_together(judgments.labels, judgments.offsets),
    )


def _correlation(
    joint: Floats | Ints, of_scores: Floats | Ints, of_labels: Floats | Ints
) -> Floats:
    values = joint / np.sqrt(np.where(of_scores * of_labels > 0, of_scores * of_labels, 1))
    return np.where(of_labels > 0, values, np.nan)


@njit(cache=True, nogil=True)
def _balance(tied: Ints, label_rank: Ints, offsets: Ints, seen: Ints, balance: Floats) -> None:
    """Agreeing less disagreeing pairs, for rows in score order. `seen` is a Fenwick tree."""
    for query in range(len(offsets) - 1):
        first, size = offsets[query], offsets[query + 1] - offsets[query]
        for node in range(size + 1):
            seen[node] = 0
        start = first
        while start < first + size:
            end = start + tied[start]
            for row in range(start, end):
                # better - worse = better + (better or equal) - all that came before.
                balance[query] -= start - first
                for node in range(label_rank[row], label_rank[row] + 2):
                    while node > 0:
                        balance[query] += seen[node]
                        node -= node & -node
            for row in range(start, end):
                node = label_rank[row] + 1
                while node <= size:
                    seen[node] += 1
                    node += node & -node
            start = end
