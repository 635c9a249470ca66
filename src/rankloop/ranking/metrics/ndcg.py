"""Normalised discounted cumulative gain."""

import numpy as np

from rankloop.core.arrays import Floats
from rankloop.ranking.metrics.lists import Cut, Judgments, Ranking, share
from rankloop.ranking.metrics.standing import Hits, stand_together, within

_WHOLE_GAINS = np.exp2(np.arange(32)) - 1


def ndcg(ranking: Ranking, cut: Cut) -> Floats:
    """The sum of gain / log2(place + 1), over the same sum for the best possible order.

    A document in a tie gets the mean discount of the tie's places.
    """
    judgments = ranking.judgments
    rows = judgments.gaining
    gains = judgments.keep("gains", lambda: _gains(judgments))
    discounts = np.cumsum(np.append(0, 1 / np.log2(np.arange(judgments.sizes.max(initial=0)) + 2)))

    def dcg(hits: Hits) -> Floats:
        discount = (discounts[hits.above + hits.inside] - discounts[hits.above]) / hits.tied
        return ranking.total(hits, gains[hits.chosen] * discount)

    def ideal() -> Floats:
        standing = judgments.keep("best order", lambda: stand_together(gains, rows.offsets))
        return dcg(within(rows, standing, judgments.depths(cut)))

    best = judgments.keep(("ideal", repr(cut)), ideal)
    if ranking.is_random:
        sizes, totals = judgments.sizes, np.bincount(rows.query, gains, judgments.queries)
        return share(totals * discounts[np.minimum(judgments.depths(cut), sizes)], best * sizes)
    return share(dcg(ranking.hits(rows, cut)), best)


def exponential_gain(labels: Floats, top: Floats | float) -> Floats:
    """(2^label - 1) / 2^top, in a form that neither overflows nor loses very small labels."""
    return np.exp2(labels - top) * -np.expm1(-np.log(2) * labels)


def _gains(judgments: Judgments) -> Floats:
    rows = judgments.gaining
    labels = judgments.labels[rows.index]
    if judgments.convention.gain != "label" and labels.max(initial=0) < len(_WHOLE_GAINS):
        grades = labels.astype(np.intp)
        if (grades == labels).all():
            return _WHOLE_GAINS[grades]
    # NDCG is a ratio, so each query's gains may be scaled by its own highest label.
    filled = rows.counts > 0
    top = np.repeat(np.maximum.reduceat(labels, rows.offsets[:-1][filled]), rows.counts[filled])
    return labels / top if judgments.convention.gain == "label" else exponential_gain(labels, top)
