"""Team draft (Radlinski, Kurup and Joachims 2008; for more rankers, Schuth et al. 2014).

Each round has a fresh random order, in which every ranker adds its best unused item.
"""

from collections.abc import Hashable, Sequence
from itertools import islice

from rankloop.online.interleaving.dice import Dice
from rankloop.online.interleaving.page import Merged, Ranking


def merge(rankings: Sequence[Ranking], k: int, dice: Dice) -> Merged:
    count, shortest = len(rankings), min(map(len, rankings))
    shown: dict[Hashable, int | None] = {}
    cursors = [0] * count
    while len(shown) < k:
        before = len(shown)
        # Settled before the order is drawn. To credit a round only once it has turned out
        # complete would favour the longer list.
        fair = shortest - before >= count or _all_will_pick(rankings, cursors, shown)
        for ranker in dice.order(count):
            ranking, at = rankings[ranker], cursors[ranker]
            while at < len(ranking) and ranking[at] in shown:
                at += 1
            cursors[ranker] = at
            if at < len(ranking):
                shown[ranking[at]] = ranker if fair else None
        if len(shown) == before:
            break
    return list(shown)[:k], list(shown.values())[:k], None


def filler(rankings: Sequence[Ranking], k: int, dice: Dice) -> list[Hashable]:
    """Items for the rest of a page, drafted from what is left of the lists."""
    return merge(rankings, k, dice)[0]


def _all_will_pick(
    rankings: Sequence[Ranking], cursors: list[int], shown: dict[Hashable, int | None]
) -> bool:
    """Is every ranker sure to have an item left at its turn, whatever the order?"""
    count = len(rankings)
    if any(at == len(ranking) for ranking, at in zip(rankings, cursors, strict=True)):
        return False
    upcoming = []
    for ranking, at in zip(rankings, cursors, strict=True):
        unused = (ranking[i] for i in range(at, len(ranking)) if ranking[i] not in shown)
        upcoming.append(list(islice(unused, count)))
    for own in upcoming:
        if len(own) < count:
            rivals = {item for other in upcoming if other is not own for item in other[: count - 1]}
            if rivals.issuperset(own):
                return False
    return True
