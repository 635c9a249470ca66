"""Where rows stand in their queries.

No metric needs the sorted list itself, only how many rows beat a relevant row and how many tie
with it. In a list of ordinary length, counting those in vector registers is faster than sorting.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from rankloop.core.arrays import Floats, Ints

_LONGEST_COUNTED = 512
_STRIDE = 16


@dataclass(frozen=True)
class Rows:
    """Some of a table's rows, in the table's order, grouped by query."""

    index: Ints
    offsets: Ints
    query: Ints

    @property
    def counts(self) -> Ints:
        return np.diff(self.offsets)


@dataclass(frozen=True)
class Standing:
    """A row takes one of the places `above + 1` to `above + tied`, each as likely as the next."""

    above: Ints
    tied: Ints
    """The size of the row's tie: 1 for a row that stands alone."""


@dataclass(frozen=True)
class Hits:
    """The chosen rows that may fall within a cut, and where."""

    chosen: Ints | slice
    """Which of the chosen rows these are."""
    query: Ints
    above: Ints
    tied: Ints
    inside: Ints
    """How many of the tie's places lie within the cut."""


def choose_rows(index: Ints, offsets: Ints) -> Rows:
    bounds = np.searchsorted(index, offsets)
    return Rows(index, bounds, np.repeat(np.arange(len(bounds) - 1), np.diff(bounds)))


def stand(values: Floats, offsets: Ints, among: Floats, among_offsets: Ints) -> Standing:
    """How each of a query's `values` stands among that query's `among`, highest first."""
    above, tied = np.zeros(len(values), np.int64), np.zeros(len(values), np.int64)
    _count(values, offsets, among, among_offsets, above, tied)
    for query in np.flatnonzero(np.diff(among_offsets) > _LONGEST_COUNTED):
        rows = slice(offsets[query], offsets[query + 1])
        rising = np.sort(among[among_offsets[query] : among_offsets[query + 1]])
        not_above = np.searchsorted(rising, values[rows], side="right")
        above[rows] = len(rising) - not_above
        tied[rows] = not_above - np.searchsorted(rising, values[rows], side="left")
    return Standing(above, tied)


def stand_together(values: Floats, offsets: Ints) -> Standing:
    return stand(values, offsets, values, offsets)


def within(rows: Rows, standing: Standing, depths: Ints) -> Hits:
    """The rows that may fall within each query's depth."""
    found = np.empty((5, len(rows.index)), np.int64)
    count = _pick(rows.offsets, standing.above, standing.tied, depths, found)
    return Hits(*found[:, :count])


@njit(cache=True, nogil=True)
def _pick(offsets: Ints, above: Ints, tied: Ints, depths: Ints, found: Ints) -> int:
    """Fills a row of `found` for each field of `Hits`."""
    count = 0
    for query in range(len(depths)):
        depth = depths[query]
        for row in range(offsets[query], offsets[query + 1]):
            if above[row] < depth:
                found[0, count], found[1, count] = row, query
                found[2, count], found[3, count] = above[row], tied[row]
                found[4, count] = min(tied[row], depth - above[row])
                count += 1
    return count


@njit(cache=True, nogil=True)
def _count(
    values: Floats, offsets: Ints, among: Floats, among_offsets: Ints, above: Ints, tied: Ints
) -> None:
    """Fills `above` and `tied`, which start as 0, for the queries that are short enough."""
    rivals = np.empty(_LONGEST_COUNTED + _STRIDE)
    for query in range(len(offsets) - 1):
        first, size = among_offsets[query], among_offsets[query + 1] - among_offsets[query]
        if size > _LONGEST_COUNTED or offsets[query] == offsets[query + 1]:
            continue
        # NaN beats and equals nothing, and padding with it spares the vector loop a slow tail.
        padded = (size + _STRIDE - 1) // _STRIDE * _STRIDE
        for rival in range(padded):
            rivals[rival] = among[first + rival] if rival < size else np.nan
        end = offsets[query + 1]
        for row in range(offsets[query], end):
            if tied[row]:
                continue
            value = values[row]
            higher = equal = 0
            for rival in range(padded):
                higher += rivals[rival] > value
                equal += rivals[rival] == value
            above[row], tied[row] = higher, equal
            if equal > 2:
                _share(value, higher, equal, values[row:end], above[row:end], tied[row:end])


@njit(cache=True, nogil=True, inline="always")
def _share(value: float, higher: int, equal: int, values: Floats, above: Ints, tied: Ints) -> None:
    """Give a large tie's other rows the same counts, so that it is counted once."""
    for row in range(len(values)):
        above[row] |= higher * (values[row] == value)
        tied[row] |= equal * (values[row] == value)
