"""Average precision, whose mean over queries is MAP."""

import numpy as np

from rankloop.core.arrays import Floats
from rankloop.ranking.metrics.lists import Cut, Ranking, share


def average_precision(ranking: Ranking, cut: Cut) -> Floats:
    """The precision at each relevant document, summed, over the number of relevant documents.

    At place j of a tie of m documents, r of them relevant, a relevant document can expect
    (j - 1)(r - 1) / (m - 1) of the others ahead of it. The sum over j is a harmonic series.
    """
    judgments = ranking.judgments
    hits = ranking.hits(judgments.relevant, cut)
    found = ranking.among_relevant.above[hits.chosen]
    alongside = ranking.among_relevant.tied[hits.chosen]
    if ranking.convention.ties_share_precision:
        sums = hits.inside * (found + alongside) / (hits.above + hits.tied)
    else:
        harmonic = np.cumsum(np.append(0, 1 / (np.arange(judgments.sizes.max(initial=0)) + 1)))
        series = harmonic[hits.above + hits.inside] - harmonic[hits.above]
        density = (alongside - 1) / np.maximum(hits.tied - 1, 1)
        sums = (found + 1) * series + density * (hits.inside - (hits.above + 1) * series)
    wanted = judgments.relevant.counts
    if ranking.convention.caps_divisors:
        wanted = np.minimum(wanted, judgments.depths(cut))
    return share(ranking.total(hits, sums / hits.tied), wanted)
