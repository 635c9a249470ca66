"""Interleaved pages for many searches."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from rankloop.core.arrays import Floats, Ints
from rankloop.online.interleaving import interleave
from rankloop.online.simulation.catalogue import Catalogue
from rankloop.online.simulation.users import PAGE


@dataclass(frozen=True)
class MergedPages:
    """A page for each search, by search and position. -1 is an empty position, or no team."""

    method: str
    rankers: Sequence[str]
    rows: Ints
    teams: Ints
    credits: Floats
    """By search, position and ranker."""


def merge_pages(
    catalogue: Catalogue, rankers: Sequence[str], method: str, queries: Ints, seeds: Sequence[str]
) -> MergedPages:
    """Call `interleave` for each search, as a server would."""
    rows = np.full((len(queries), PAGE), -1)
    teams = rows.copy()
    credits = np.zeros((*rows.shape, len(rankers)))
    numbers = {None: -1} | {name: number for number, name in enumerate(rankers)}
    # A query at a time, so that its lists are made once and the optimized methods plan once.
    order = np.argsort(queries, kind="stable")
    for searches in np.split(order, np.flatnonzero(np.diff(queries[order])) + 1):
        rankings = catalogue.rankings(queries[searches[0]], rankers)
        items, named, earned = [], [], []
        for search in searches.tolist():
            page = interleave(rankings, PAGE, seed=seeds[search], method=method)
            items += page.items
            named += page.teams
            earned += page.credits()
        shape = (len(searches), len(page.items))
        at = (searches, slice(shape[1]))
        rows[at] = np.fromiter(items, int).reshape(shape)
        teams[at] = np.fromiter(map(numbers.get, named), int).reshape(shape)
        credits[at] = np.fromiter(chain.from_iterable(earned), float).reshape(*shape, -1)
    return MergedPages(method, rankers, rows, teams, credits)
