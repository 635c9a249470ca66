"""What each user did, added up as an experiment of 1, 2, 4... days would have seen it.

Users arrive evenly, so a test half as long sees the first half of each one's stay. One simulation
therefore stands for every shorter test, with all of its users.
"""

from collections.abc import Sequence

import numpy as np

from rankloop.core.arrays import Floats, Ints
from rankloop.online.experiments.arms import Arm
from rankloop.online.experiments.preference import Credits
from rankloop.online.simulation.merging import MergedPages
from rankloop.online.simulation.users import Behaviour, Visits

Totals = dict[str, Floats]
"""Quantities by length of experiment and user."""

AB_METRICS: dict[str, tuple[str, str | None]] = {
    "clicks per user": ("clicks", None),
    "clicks per search": ("clicks", "searches"),
    "searches with a click": ("clicked searches", "searches"),
    "reciprocal rank of first click": ("reciprocal ranks", "searches"),
    "minutes per user": ("minutes", None),
    "minutes per search": ("minutes", "searches"),
    "retention": ("retained", None),
}
"""Each with its total, and the total that it is divided by. Higher is better for all."""


def lengths(days: int) -> list[int]:
    return [2**n for n in range((days - 1).bit_length())] + [days]


class Adder:
    """Adds up amounts that belong to searches."""

    def __init__(self, visits: Visits) -> None:
        days = lengths(visits.days)
        shortest = np.searchsorted(days, visits.share_of_stay * visits.days)
        self._cells = shortest * visits.users + visits.user
        self._shape = len(days), visits.users

    def __call__(self, searches: Ints, amounts: Floats | None = None) -> Floats:
        sums = np.bincount(self._cells[searches], amounts, self._shape[0] * self._shape[1])
        return sums.reshape(self._shape).cumsum(axis=0, dtype=float)


def ab_totals(add: Adder, did: Behaviour) -> Totals:
    first = np.diff(did.search, prepend=-1) > 0
    return {
        "searches": add(np.flatnonzero(did.made)),
        "clicks": add(did.search),
        "clicked searches": add(did.search[first]),
        "reciprocal ranks": add(did.search[first], 1 / (did.position[first] + 1)),
        "minutes": add(did.search, did.minutes),
        "retained": 1 - add(np.flatnonzero(did.left)),
    }


def credit_totals(add: Adder, did: Behaviour, pages: MergedPages) -> Totals:
    earned = pages.credits[did.search, did.position]
    totals = {f"to {name}": add(did.search, earned[:, n]) for n, name in enumerate(pages.rankers)}
    return totals | {"credited clicks": add(did.search[earned.any(axis=1)])}


def joined(batches: Sequence[Totals]) -> Totals:
    return {name: np.hstack([batch[name] for batch in batches]) for name in batches[0]}


def arm_of(totals: Totals, metric: str, length: int = -1) -> Arm:
    total, per = AB_METRICS[metric]
    return Arm(totals[total][length], None if per is None else totals[per][length])


def credits_of(totals: Totals, control: str, treatment: str, length: int = -1) -> Credits:
    clicks = totals["credited clicks"][length]
    return Credits(
        totals[f"to {control}"][length], totals[f"to {treatment}"][length], clicks, clicks
    )
