"""Queries that are one query under several ids, as after a join or an export run twice."""

from collections.abc import Sequence

import numpy as np

from rankloop.core.arrays import Ints
from rankloop.core.data import RankingData, labels_of, offsets_of
from rankloop.ranking.model.hashing import hash_rows, scrambled

_FEWEST_ORIGINALS = 10


def find_originals(tables: Sequence[RankingData]) -> Ints:
    """For each of the tables' queries, the first with the same rows and labels: mostly itself.

    Searches that show the same rows and get different clicks are separate evidence, and features
    with few values recur by chance. Neither makes a copy.
    """
    sizes = np.concatenate([table.sizes for table in tables])
    rows = scrambled(np.concatenate([hash_rows(table.features) for table in tables]), 0)
    starts, own = offsets_of(sizes)[:-1], np.arange(len(sizes))
    _, first, kind = np.unique(
        np.add.reduceat(rows, starts), return_index=True, return_inverse=True
    )
    if not _FEWEST_ORIGINALS <= len(first) < len(own):
        return own
    originals = first[kind]
    unrepeated = rows[np.repeat(originals == own, sizes)]
    if 2 * len(np.unique(unrepeated)) < len(unrepeated):
        return own
    labels = np.concatenate([labels_of(table) for table in tables]) + 0.0
    judged = np.add.reduceat(scrambled(rows + labels.view(np.uint64), 0), starts)
    is_disputed = np.isin(originals, originals[judged != judged[originals]])
    return np.where(is_disputed, own, originals)
