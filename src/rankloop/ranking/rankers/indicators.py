"""Categories as columns of 0 and 1, for learners that take numbers only."""

import numpy as np

from rankloop.core.arrays import Ints
from rankloop.ranking.rankers.protocol import Lists

_MOST_PER_FEATURE = 64


def common_categories(lists: Lists) -> tuple[Ints, Ints]:
    """The column and the code of each text feature's commonest values."""
    pairs = []
    for column in lists.category_counts:
        cells = lists.features[:, column]
        present, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        commonest = present[np.argsort(-counts, kind="stable")[:_MOST_PER_FEATURE]]
        pairs += [(column, int(code)) for code in commonest]
    columns, codes = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
    return columns, codes
