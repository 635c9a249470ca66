"""Balanced interleaving (Joachims 2002). Biased where one list is a shifted copy of the other.

One coin says who goes first, and the lists are then read down in step. The published rule depends
on the lowest click, so it cannot be summed over clicks. Its rule for a single click is used: the
ranker that puts the item higher wins.
"""

from collections.abc import Hashable, Sequence

from rankloop.online.interleaving.dice import Dice
from rankloop.online.interleaving.page import Merged, Ranking


def merge(rankings: Sequence[Ranking], k: int, dice: Dice) -> Merged:
    order = dice.order(2)
    shown: dict[Hashable, int | None] = {}
    for depth in range(min(k, max(map(len, rankings)))):
        offers = [(team, rankings[team][depth]) for team in order if depth < len(rankings[team])]
        contested = len({item for _, item in offers}) == 2
        for team, item in offers:
            shown.setdefault(item, team if contested else None)
    return list(shown)[:k], list(shown.values())[:k], None
