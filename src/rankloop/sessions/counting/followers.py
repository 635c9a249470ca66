"""`co-occurrence`: the queries that most people typed after the last one."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from rankloop.core.arrays import Floats, Ints
from rankloop.ranking.model.hashing import Hashes
from rankloop.sessions.learning.parts import Arrays, Learnt, Proposals, Task
from rankloop.sessions.learning.privacy import Public
from rankloop.sessions.logs.log import SessionLog
from rankloop.sessions.logs.samples import Sample

_MOST_FOLLOWERS = 100


@dataclass(frozen=True, eq=False)
class Followers:
    """A row for each query and public follower, by the query's hash and then the commonest."""

    KIND: ClassVar[str] = "followers"

    keys: list[str]
    """The public queries, the commonest first."""
    before: Hashes
    after: Ints
    people: Ints

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {key: number for number, key in enumerate(self.keys)}

    def of(self, query: np.uint64) -> dict[str, int]:
        """The followers of the query with this hash, and how many people typed each after it."""
        start, stop = (int(self.before.searchsorted(query, side)) for side in ("left", "right"))
        rows = range(start, min(stop, start + _MOST_FOLLOWERS))
        return {self.keys[self.after[row]]: int(self.people[row]) for row in rows}

    def propose(self, log: SessionLog, searches: Ints, count: int) -> Proposals:
        proposals = []
        for query in log.query_hashes[log.asked[searches]]:
            followers = self.of(query)
            keys = dict.fromkeys([*followers, *self.keys[: count + 1]])
            proposals.append([(key, self._score(key, followers)) for key in keys])
        return proposals

    def weigh(self, log: SessionLog, searches: Ints, candidates: Ints) -> Floats:
        found = map(self.of, log.query_hashes[log.asked[searches]])
        return np.array(
            [
                [self._score(log.keys[query], followers) for query in row]
                for followers, row in zip(found, candidates.tolist(), strict=True)
            ]
        )

    def _score(self, key: str, followers: Mapping[str, int]) -> float:
        """Popularity, as a fraction, settles equal counts."""
        return followers.get(key, 0) + (1 / (2 + self.numbers[key]) if key in self.numbers else 0)

    def state(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {"before": self.before, "after": self.after, "people": self.people}
        return {"keys": self.keys}, arrays

    @classmethod
    def restore(cls, facts: Mapping[str, Any], arrays: Arrays) -> Self:
        return cls(facts["keys"], **arrays)


def count_followers(sample: Sample, public: Public) -> Followers:
    log, pairs = sample.log, sample.pairs
    numbers = log.keys.replace_strict(
        pl.Series(public.keys, dtype=pl.String),
        pl.arange(0, len(public.keys), eager=True),
        default=-1,
    )
    rows = pl.DataFrame(
        {
            "before": log.query_hashes[log.asked[pairs]],
            "after": numbers.cast(pl.Int64).gather(log.asked[pairs + 1]),
            "people": log.people[log.session_of[pairs]],
        }
    )
    rows = (
        rows.filter(pl.col("after") >= 0)
        .group_by("before", "after")
        .agg(pl.col("people").n_unique().cast(pl.Int64))
        .sort("before", -pl.col("people"), "after")
    )
    return Followers(public.keys, *(column.to_numpy() for column in rows))


def fit(task: Task) -> Learnt:
    return Learnt(suggester=count_followers(task.train, task.public))
