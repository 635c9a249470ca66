"""Pairwise preference multileaving (Oosterhuis and de Rijke 2017).

Position n is drawn evenly from the unused items that some ranker has in its top n. A click prefers
its item to those above it and to the next one below. The published rule skips the other clicked
items, so it cannot be summed over clicks; its rule for a single click is used.
"""

import math
from collections.abc import Hashable, Sequence
from itertools import accumulate

from rankloop.online.interleaving.dice import Dice
from rankloop.online.interleaving.page import (
    Credit,
    Merged,
    Ranking,
    above_least,
    favourite,
    ranks_in,
)


def merge(rankings: Sequence[Ranking], k: int, dice: Dice) -> Merged:
    earliest: dict[Hashable, int] = {}
    candidates: list[Hashable] = []
    items: list[Hashable] = []
    choices: list[int] = []
    for position in range(k):
        for ranking in rankings:
            if position < len(ranking) and ranking[position] not in earliest:
                earliest[ranking[position]] = position
                candidates.append(ranking[position])
        if not candidates:
            break
        choices.append(len(candidates))
        items.append(candidates.pop(dice.below(len(candidates))))
    credits = _credits(rankings, items, [earliest[item] for item in items], choices)
    return items, [favourite(credit) for credit in credits], credits


def _credits(
    rankings: Sequence[Ranking], items: list[Hashable], earliest: list[int], choices: list[int]
) -> list[Credit]:
    """Score each ranker on the pairs that could as well have been shown the other way round.

    Those are the pairs in which neither item came before the other could have. Each is weighted
    by one over the chance that the earlier candidate was kept waiting that long.
    """
    shortest = min(map(len, rankings))
    tables = [ranks_in(ranking) for ranking in rankings]
    ranks = [[table.get(item, math.inf) for table in tables] for item in items]
    # No item waits past a position that has a single candidate, so no pair spans such a one.
    log_waits = [0.0, *accumulate(math.log1p(-1 / n) if n > 1 else 0.0 for n in choices)]
    credits = []
    for clicked in range(len(items)):
        scores = [0.0] * len(rankings)
        for passed in range(earliest[clicked], min(clicked + 2, len(items))):
            start, both = sorted((earliest[clicked], earliest[passed]))
            if passed == clicked or both > min(clicked, passed) or both >= shortest:
                continue
            # Half for agreeing and minus half for disagreeing, so that having neither item is 0.
            half = math.exp(log_waits[start] - log_waits[both]) / 2
            for ranker, (own, other) in enumerate(zip(ranks[clicked], ranks[passed], strict=True)):
                scores[ranker] += half * ((own < other) - (own > other))
        credits.append(above_least(scores))
    return credits
