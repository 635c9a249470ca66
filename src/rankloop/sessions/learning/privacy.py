"""Which text may be suggested: only what enough different people have typed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rankloop.core.arrays import Mask
from rankloop.ranking.model.hashing import Hashes, hash_ids
from rankloop.sessions.logs.samples import Sample
from rankloop.sessions.logs.text import folded


@dataclass(frozen=True, eq=False)
class Public:
    KIND: ClassVar[str] = "public"

    queries: Mapping[str, tuple[str, int]]
    """By key, the usual spelling and how many people typed it. The commonest come first."""
    words: Mapping[str, int]
    withheld: Hashes
    """The sorted hashes of all other queries, so that no model can spell one out word by word."""

    @cached_property
    def keys(self) -> list[str]:
        return list(self.queries)

    def allows(self, key: str, own_words: set[str]) -> bool:
        if key in self.queries:
            return True
        words = key.split()
        if not words or not all(word in own_words or word in self.words for word in words):
            return False
        return not find(self.withheld, _bags([key]))[1][0]

    def state(self) -> tuple[dict[str, Any], Mapping[str, NDArray[Any]]]:
        return {"queries": self.queries, "words": self.words}, {"withheld": self.withheld}

    @classmethod
    def restore(cls, facts: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(facts["queries"], facts["words"], arrays["withheld"])


def find_public(sample: Sample, min_users: int) -> Public:
    log, searches = sample.log, sample.searches
    typed = pl.DataFrame(
        {
            "query": log.meant[searches],
            "spelling": log.asked[searches],
            "person": log.people[log.session_of[searches]],
        }
    ).unique(["query", "person"], keep="first", maintain_order=True)
    people = pl.col("person").n_unique().alias("people")
    queries = typed.group_by("query").agg(people, pl.col("spelling").mode().min())
    queries = queries.with_columns(
        key=log.keys.gather(queries["query"]),
        spelling=folded(log.queries.raw.gather(queries["spelling"])).str.replace_all(r"\s+", " "),
    ).filter(pl.col("key") != "")
    owners, tokens = log.queries.flat(typed["query"].to_numpy())
    words = pl.DataFrame({"word": tokens, "person": typed["person"].gather(owners)})
    words = words.group_by("word").agg(people)
    is_public, order = pl.col("people") >= min_users, -pl.col("people").cast(pl.Int64)
    common = queries.filter(is_public).sort(order, "key").select("key", "spelling", "people")
    return Public(
        {key: (spelling, count) for key, spelling, count in common.iter_rows()},
        {log.words[w]: count for w, count in words.filter(is_public).sort(order, "word").rows()},
        np.unique(_bags(queries.filter(~is_public)["key"])),
    )


def find(known: Hashes, wanted: Hashes) -> tuple[NDArray[np.intp], Mask]:
    """Where each wanted hash is among some sorted ones, and whether it is there."""
    places = np.searchsorted(known, wanted)
    return places, np.searchsorted(known, wanted, side="right") > places


def _bags(keys: Iterable[str]) -> Hashes:
    """The same words in another order tell the same secret."""
    return hash_ids(" ".join(sorted(set(key.split()))) for key in keys)
