"""Which queries teach, which guide choices, and which measure. A query is never divided."""

from dataclasses import dataclass, field

import numpy as np

from rankloop.core.arrays import Ints
from rankloop.core.errors import InputError
from rankloop.ranking.training.pool import Pool

_FEW_QUERIES, _VERY_FEW_QUERIES, _MANY_ROWS = 1_000, 300, 100_000
_LARGE_QUERIES, _LARGE_ROWS = 500, 50_000


@dataclass(frozen=True, eq=False)
class Split:
    train: Ints
    valid: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def both(self) -> Ints:
        return np.concatenate((self.train, self.valid))


def deal(pool: Pool, queries: Ints, parts: int) -> list[Split]:
    """Each of so many even parts as `valid`, with the rest as `train`.

    The queries that teach are shared out evenly, and no part is left without one. Copies of a
    query stay with it.
    """
    _, first, kind = np.unique(pool.originals[queries], return_index=True, return_inverse=True)
    if pool.teaches[queries[first]].sum() < 2:
        first = kind = np.arange(len(queries))
    teaches = pool.teaches[queries[first]]
    parts = min(parts, int(teaches.sum()))
    part = np.empty(len(first), np.int64)
    part[np.lexsort((first, ~teaches))] = np.arange(len(first)) % parts
    part = part[kind]
    return [Split(queries[part != number], queries[part == number]) for number in range(parts)]


def holdout_splits(pool: Pool, queries: Ints, folds: int | None) -> list[Split]:
    """Every fold where queries are few. Where they are many, one fifth gives a tight interval."""
    if folds is not None and not 2 <= folds <= pool.teaches[queries].sum():
        raise InputError(
            f"--folds must be from 2 to {pool.teaches[queries].sum():,}, the number of queries "
            f"whose rows differ in label, not {folds}."
        )
    count, rows = pool.teaches[queries].sum(), pool.data.sizes[queries].sum()
    are_few = count < _VERY_FEW_QUERIES or (count < _FEW_QUERIES and rows < _MANY_ROWS)
    splits = deal(pool, queries, folds or 5)
    return splits if folds or are_few else splits[:1]


def validation_splits(pool: Pool, split: Split) -> list[Split]:
    """Where to make choices: on the user's validation queries, or else within the training ones."""
    if len(split.valid):
        return [split]
    if pool.teaches[split.train].sum() < 2:
        raise InputError(
            f"{pool.data.origin.name} has too few queries to set some aside for --tune or "
            "--select. Leave those options out, or add queries."
        )
    return deal(pool, split.train, 8)[:1] if is_large(pool, split) else deal(pool, split.train, 3)


def is_large(pool: Pool, split: Split) -> bool:
    """Whether a validation set can be spared that is big enough to say when to stop."""
    queries = split.both
    return pool.teaches[queries].sum() >= _LARGE_QUERIES and (
        pool.data.sizes[queries].sum() >= _LARGE_ROWS
    )
