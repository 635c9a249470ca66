"""Team draft for two rankers, in which an item that both would add next earns no credit.

A click on such an item says nothing of which ranker is better, so leaving it out removes noise.
"""

from collections.abc import Hashable, Sequence

from rankloop.online.interleaving.dice import Dice
from rankloop.online.interleaving.page import Merged, Ranking


def merge(rankings: Sequence[Ranking], k: int, dice: Dice) -> Merged:
    first, second = rankings
    shown: dict[Hashable, int | None] = {}
    rest_of_second = iter(second)
    for a in first:
        if len(shown) >= k:
            break
        if a in shown:
            continue
        for b in rest_of_second:
            if b not in shown:
                break
        else:
            b = a  # The second list has run out, so `a` is filler.
        if a is b or a == b:
            shown[a] = None
        elif dice.below(2):
            shown[b], shown[a] = 1, 0
        else:
            shown[a], shown[b] = 0, 1
    else:
        for b in rest_of_second:
            shown.setdefault(b, None)
    while len(shown) > k:
        shown.popitem()
    return [*shown], [*shown.values()], None
