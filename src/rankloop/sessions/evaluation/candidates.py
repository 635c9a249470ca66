"""The 20 queries among which a model must find the one that came next."""

import random
from collections import defaultdict
from itertools import chain

import numpy as np

from rankloop.core.arrays import Floats, Ints
from rankloop.ranking.metrics import per_query
from rankloop.sessions.logs.log import SessionLog

CANDIDATES = 20
_DRAWS = 60


def draw_candidates(log: SessionLog, searches: Ints, pool: Ints) -> Ints:
    """A row of queries for each search: the true next one, and then rivals for it.

    Rivals are the next queries of the searches in `pool`: first those that followed the same
    query, then those that share a word with it, then any. No model has a say in them. Rows are
    shorter only if the pool is too small.
    """
    rng, following = random.Random(0), log.meant[pool + 1]
    after_query, with_word = defaultdict(list), defaultdict(list)
    for query, follower in zip(log.meant[pool].tolist(), following.tolist(), strict=True):
        after_query[query].append(follower)
    owners, words = log.queries.flat(following)
    for word, follower in zip(words.tolist(), following[owners].tolist(), strict=True):
        with_word[word].append(follower)
    distinct = np.unique(following).tolist()
    width = max(min(CANDIDATES, len(distinct) - 1), 1)

    def some(queries: list[int], count: int = _DRAWS) -> list[int]:
        return rng.sample(queries, min(len(queries), count))

    rows = []
    for query, truth in zip(
        *(log.meant[s].tolist() for s in (searches, searches + 1)), strict=True
    ):
        words = log.queries.flat(np.array([query]))[1][:CANDIDATES]
        related = [each for word in words.tolist() for each in some(with_word[word])]
        rivals = chain(some(after_query[query]), some(related), some(distinct, CANDIDATES + 2))
        rows.append([each for each in dict.fromkeys([truth, *rivals]) if each != query][:width])
    return np.array(rows, np.int64).reshape(len(searches), width)


def reciprocal_ranks(weights: Floats) -> Floats:
    """Of each row's first candidate, averaged over the orders of a tie."""
    rows, width = weights.shape
    labels = np.tile(np.arange(width) == 0, rows)
    return per_query(weights.ravel(), labels, np.arange(rows + 1) * width, ["mrr"])["mrr"]
