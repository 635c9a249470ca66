"""sacrebleu's corpus BLEU on rankloop's words, from 0 to 1, with jackknife pseudo-values."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from rankloop.core.arrays import Floats, Ints
from rankloop.sessions.evaluation.grouped import Measured

ORDERS = (1, 2, 3, 4)
_MOST_BLOCKS = 100


def measure_bleu(suggested: Sequence[str], typed: Sequence[str]) -> dict[str, Measured]:
    from sacrebleu import BLEU

    scorer = BLEU(tokenize="none", effective_order=True)
    scores = (scorer.sentence_score(s, [t]) for s, t in zip(suggested, typed, strict=True))
    counts = np.array([[*s.counts, *s.totals, s.sys_len, s.ref_len] for s in scores])
    return {
        f"bleu-{order}": Measured(
            np.array([_bleu(row, order) for row in counts]), partial(_jackknife, counts, order)
        )
        for order in ORDERS
    }


def _bleu(counts: Ints, order: int) -> float:
    from sacrebleu import BLEU

    *ngrams, length, wanted_length = counts.tolist()
    matched, total = ngrams[:order], ngrams[len(ORDERS) :][:order]
    score = BLEU.compute_bleu(matched, total, length, wanted_length, "exp", max_ngram_order=order)
    return min(score.score / 100, 1.0)


def _jackknife(counts: Ints, order: int, searches: Ints, groups: Ints) -> Floats:
    blocks = np.zeros((min(groups.max() + 1, _MOST_BLOCKS), counts.shape[1]), np.int64)
    np.add.at(blocks, groups % _MOST_BLOCKS, counts[searches])
    total = blocks.sum(axis=0)
    without = np.array([_bleu(total - block, order) for block in blocks])
    return _bleu(total, order) + (len(blocks) - 1) * (without.mean() - without)
