"""Average precision, whose mean over queries is MAP."""

import numpy as np

from rankloop.core.arrays import Floats
from rankloop.ranking.metrics.lists import Cut, Ranking, share


def average_precision(ranking: Ranking, cut: Cut) -> Floats:
    """The precision at each relevant document, summed, over the number of relevant documents."""
    judgments = ranking.judgments
    hits = ranking.hits(judgments.relevant, cut)
    found = ranking.among_relevant.above[hits.chosen]
    precisions = (found + 1) / (hits.above + 1)

    tie = np.flatnonzero(hits.tied > 1)
    above, tied, inside, found = hits.above[tie], hits.tied[tie], hits.inside[tie], found[tie]
    alongside = ranking.among_relevant.tied[hits.chosen][tie]
    if ranking.convention.ties_share_precision:
        sums = inside * (found + alongside) / (above + tied)
    else:
        # At place j of a tie of m documents, r of them relevant, a relevant one can expect
        # (j - 1)(r - 1) / (m - 1) of the others ahead of it. The sum over j is a harmonic series.
        harmonic = np.cumsum(np.append(0, 1 / (np.arange(judgments.sizes.max(initial=0)) + 1)))
        series = harmonic[above + inside] - harmonic[above]
        sums = (found + 1) * series + (alongside - 1) / (tied - 1) * (inside - (above + 1) * series)
    precisions[tie] = sums / tied

    wanted = judgments.relevant.counts
    if ranking.convention.caps_divisors:
        wanted = np.minimum(wanted, judgments.depths(cut))
    return share(ranking.total(hits, precisions), wanted)
