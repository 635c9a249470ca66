"""What a page is known by in another log. Models store these hashes, so they must not change."""

import numpy as np
import polars as pl

from rankloop.core.arrays import Mask
from rankloop.online.feedback.log import ClickLog
from rankloop.ranking.model.hashing import Hashes, hash_ids, scrambled

_AT_ONCE = 100_000


def marks_of(log: ClickLog) -> Hashes:
    """A second mark for each page serves a log that is read without its times."""
    timed, timeless = _hashes(log)
    return np.union1d(timed, scrambled(timeless, 0))


def are_among(log: ClickLog, marks: Hashes) -> Mask:
    """For each page, whether it is one of those marked. Times count only if both sides have one."""
    timed, timeless = _hashes(log)
    has_time = log.pages["time"].is_not_null().to_numpy()
    own = np.where(has_time, timed, scrambled(timeless, 0))
    return np.isin(own, marks) | np.isin(timeless, marks)


def _hashes(log: ClickLog) -> tuple[Hashes, Hashes]:
    def with_(*time: pl.Expr) -> Hashes:
        facts = [pl.lit(log.shown.query_ids), pl.col("query"), *time, pl.lit(log.top_docs)]
        texts = log.pages.select(pl.concat_str(facts, separator="\n", ignore_nulls=True))
        parts = texts.iter_slices(_AT_ONCE)
        return np.concatenate([hash_ids(part.to_series().to_list()) for part in parts])

    return with_(pl.col("time").cast(pl.Int64, strict=False)), with_()
