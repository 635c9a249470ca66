"""Probabilistic interleaving (Hofmann, Whiteson and de Rijke 2011), for any number of rankers.

For each position a ranker is drawn, and it draws an unused item with weight 1 / rank**3. Given the
items above, who drew a position is independent of who drew the others. So a ranker's credit, the
posterior chance that it drew the item, is its own chance of drawing it over the sum of all theirs.
"""

from collections.abc import Hashable, Sequence

from rankloop.online.interleaving.dice import Dice
from rankloop.online.interleaving.page import Credit, Merged, Ranking
from rankloop.online.interleaving.team_draft import filler

TAU = 3
# Whole-number weights: taking the large ones out of a float total would leave only rounding error.
_SCALE = 2**120


def merge(rankings: Sequence[Ranking], k: int, dice: Dice) -> Merged:
    count = len(rankings)
    by_rank = [_SCALE // rank**TAU for rank in range(1, max(map(len, rankings)) + 1)]
    unused = [dict(zip(ranking, by_rank, strict=False)) for ranking in rankings]
    totals = [sum(weights.values()) for weights in unused]
    items: list[Hashable] = []
    teams: list[int | None] = []
    credits: list[Credit] = []
    while len(items) < k and all(unused):
        team = dice.below(count)
        item = dice.weighted(unused[team], totals[team])
        chances = []
        for ranker, weights in enumerate(unused):
            weight = weights.pop(item, 0)
            chances.append(weight / totals[ranker])
            totals[ranker] -= weight
        overall = sum(chances)
        items.append(item)
        teams.append(team)
        credits.append(tuple([chance / overall for chance in chances]))
    rest = filler([tuple(weights) for weights in unused], k - len(items), dice)
    return items + rest, teams + [None] * len(rest), credits + [(0.0,) * count] * len(rest)
