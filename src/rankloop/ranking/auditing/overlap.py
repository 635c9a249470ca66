"""Queries that lie in both a training table and a test table."""

from collections.abc import Iterator

import numpy as np

from rankloop.core.arrays import Mask
from rankloop.core.data import RankingData
from rankloop.core.errors import quoted
from rankloop.core.words import counted
from rankloop.ranking.auditing.census import hash_rows
from rankloop.ranking.auditing.findings import Finding

_FEWEST_ROWS = 3


def overlap_findings(data: RankingData, other: RankingData) -> Iterator[Finding]:
    by_id = other.query_ids.is_in(data.query_ids.implode()).to_numpy()
    by_rows = _same_rows(data, other) & ~by_id
    column = () if data.origin.query is None else (data.origin.query,)
    for shared, how in ((by_id, ""), (by_rows, ", with the same rows under another id")):
        if len(ids := other.query_ids.filter(shared)):
            message = (
                f"{len(ids):,} of {counted(other.queries, 'query')} in "
                f"{other.origin.name} ({quoted(ids, most=3)}) also "
                f"{'occurs' if len(ids) == 1 else 'occur'} in {data.origin.name}{how}. "
                "A score on queries seen in training is too good: split by query, so that each "
                "lies in one file."
            )
            yield Finding("shared_queries", "high", column, message)


def _same_rows(data: RankingData, other: RankingData) -> Mask:
    """The queries of `other` whose numeric features, in any order of rows, are a query's here."""
    places = [
        {name: place for place, name in enumerate(schema.names) if name not in schema.categories}
        for schema in (data.schema, other.schema)
    ]
    names = sorted(places[0].keys() & places[1].keys())
    if not names:
        return np.zeros(other.queries, dtype=bool)
    ours, theirs = (
        hash_rows(table, np.array([place[name] for name in names]))
        for table, place in zip((data, other), places, strict=True)
    )
    # Where rows are often alike anyway, as with a few flags, equal queries prove nothing.
    is_telling = 2 * len(np.unique(ours)) > data.rows
    # Hashes are sums over columns: unless scrambled, swapping cells between rows would not show.
    ours, theirs = (
        np.add.reduceat((hashes ^ (hashes >> 29)) * (hashes | 1), table.offsets[:-1])
        for hashes, table in ((ours, data), (theirs, other))
    )
    return np.isin(theirs, ours) & (other.sizes >= _FEWEST_ROWS) & is_telling
