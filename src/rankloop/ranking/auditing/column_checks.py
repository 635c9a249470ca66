"""Findings about single columns."""

from collections.abc import Iterator, Sequence

import numpy as np

from rankloop.core.arrays import Ints, Mask
from rankloop.core.data import RankingData
from rankloop.core.errors import quoted
from rankloop.core.words import counted
from rankloop.ranking.auditing.census import Census
from rankloop.ranking.auditing.findings import Finding
from rankloop.ranking.auditing.leaks import Screening, leaks_among_left_out

_SPARSE = 0.95
_MOST_LISTED = 6


def leak_findings(screening: Screening) -> Iterator[Finding]:
    for name, leak in screening.leaks.items():
        if leak.certain:
            message = (
                f"{name!r} gives the label away: {leak.why}. A model that uses it scores well "
                "here and fails in use. Drop it; --clean does, and train leaves it out."
            )
        else:
            message = (
                f"{name!r} may be a leak: {leak.why}. Check that it is known before the "
                "results are ranked; if not, drop it with --ignore."
            )
        yield Finding("leak", "high" if leak.certain else "medium", (name,), message)


def idle_findings(data: RankingData, census: Census) -> Iterator[Finding]:
    """Columns with little or nothing to say about the order within a query."""
    if names := _chosen(data, ~census.varies):
        yield Finding(
            "constant",
            "low",
            names,
            f"{_have(names)} the same value in every row: {quoted(names)}. "
            "Check the export if that is a surprise; --clean drops such columns.",
        )
    # With one row to a query, no column could vary within one.
    per_query = census.varies & ~census.varies_in_a_query & (data.rows > data.queries)
    if names := _chosen(data, per_query):
        yield Finding(
            "query_constant",
            "low",
            names,
            f"{_have(names)} one value per query: {quoted(names)}. Alone such a column orders "
            "nothing: keep it for trees, which combine it with others, but not for a linear model.",
        )
    # A text column's zero is its first category, and no blank.
    is_number = np.array([n not in data.schema.categories for n in data.schema.names], dtype=bool)
    blank = np.maximum(census.missing + census.zeros * is_number, census.usual)
    if names := _chosen(data, census.varies & (blank >= _SPARSE * census.rows)):
        yield Finding(
            "sparse",
            "low",
            names,
            f"{_have(names)} zero, nothing or one fixed value in {_SPARSE:.0%} of the rows or "
            f"more: {quoted(names)}. Check the export for gaps; keep a rare, real signal.",
        )


def gap_findings(data: RankingData, census: Census) -> Iterator[Finding]:
    if names := _chosen(data, census.infinite > 0):
        yield Finding(
            "infinite",
            "medium",
            names,
            f"{_cells(data, census.infinite, 'infinite')}. A division by zero or the logarithm "
            "of zero is the usual cause: fix the formula, or leave such cells empty.",
        )
    if names := _chosen(data, census.missing > 0):
        yield Finding(
            "missing",
            "low",
            names,
            f"{_cells(data, census.missing, 'missing')}. Training copes with them; make sure "
            "that they are missing in the same way, and not 0, where the model is used.",
        )


def left_out_findings(data: RankingData) -> Iterator[Finding]:
    leaks = leaks_among_left_out(data)
    for name, why in data.origin.left_out.items():
        if name in leaks:
            message = (
                f"{name!r} gives the label away: {leaks[name]}. rankloop makes no feature of it, "
                "but other tools would. Drop it; --clean does."
            )
            yield Finding("leak", "high", (name,), message)
        else:
            message = f"{name!r} is not a feature: {why}. Leave it out of other tools too."
            yield Finding("left_out", "note", (name,), message)


def _chosen(data: RankingData, mask: Mask) -> tuple[str, ...]:
    return tuple(data.schema.names[column] for column in np.flatnonzero(mask))


def _have(names: Sequence[str]) -> str:
    return counted(len(names), "column has", "columns have")


def _cells(data: RankingData, counts: Ints, what: str) -> str:
    worst = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    listed = [f"{counts[c]:,} {what} in {data.schema.names[c]!r}" for c in worst[:_MOST_LISTED]]
    if len(worst) > _MOST_LISTED:
        rest = worst[_MOST_LISTED:]
        listed.append(f"{counts[rest].sum():,} in {counted(len(rest), 'more column')}")
    return f"Cells: {', '.join(listed)}"
