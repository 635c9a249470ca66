"""Settings that follow the size of the data."""

import os
from dataclasses import dataclass

import joblib
import numpy as np

from rankloop.ranking.rankers.protocol import SOLE_BOOSTER, Job, Lists

MOST_TREES, PATIENCE = 1500, 60
_SMALL_ROWS = 15_000
_CELLS_PER_THREAD = 250_000


@dataclass(frozen=True)
class Size:
    leaves: int
    rows_per_leaf: int
    learning_rate: float
    feature_share: float
    threads: int


def size_of(lists: Lists) -> Size:
    """Slow learning and small trees for few rows, where noise is the enemy; more of both later."""
    rows, columns = lists.features.shape
    # The rows of a query are alike, so a few huge queries are still little evidence.
    growth = max(min(rows, 150 * len(lists.sizes)) / _SMALL_ROWS, 1.0)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    cores = int(limit) if limit.isdecimal() else joblib.cpu_count(only_physical_cores=True)
    return Size(
        leaves=min(round(15 * growth**0.4), 127),
        rows_per_leaf=int(np.clip(rows // 25, 1, min(20 * growth**0.4, 100))),
        learning_rate=round(min(0.03 * growth**0.4, 0.08), 3),
        feature_share=round(float(np.clip(8 / columns, 0.5, 1.0)), 2),
        threads=max(min(cores, 1 + rows * columns // _CELLS_PER_THREAD), 1),
    )


def tree_count(job: Job, asked: int | None, usual: int, booster: str = SOLE_BOOSTER) -> int:
    """How many trees to grow, or at most, if the job stops early."""
    if job.trees:
        return job.trees[booster]
    return asked or (MOST_TREES if job.stop_on else usual)
