"""`bm25` and `query-likelihood`, on titles, with the statistics of the training documents."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from rankloop.core.arrays import Floats, Ints
from rankloop.sessions.learning.parts import Arrays, Learnt, Task
from rankloop.sessions.learning.tallies import Tally, tally
from rankloop.sessions.logs.log import SessionLog
from rankloop.sessions.logs.samples import Sample, pieces
from rankloop.sessions.logs.text import Texts

_K1, _B = 1.2, 0.75
SEARCHES_AT_ONCE = 2_000


@dataclass(frozen=True, eq=False)
class Collection:
    """What is known of one field of the training documents."""

    frequencies: Tally
    """For each word, how many documents have it."""
    size: int
    mean_length: float

    def idf(self, log: SessionLog) -> Floats:
        found = self.frequencies[log.word_hashes]
        return np.log1p((self.size - found + 0.5) / (found + 0.5))

    def saturated(self, counts: sparse.csr_array) -> sparse.csr_array:
        """BM25's weight of each word in each text, less its idf."""
        lengths = np.repeat(counts.sum(axis=1), np.diff(counts.indptr))
        weights = counts.copy()
        weights.data *= (_K1 + 1) / (counts.data + _K1 * (1 - _B + _B * lengths / self.mean_length))
        return weights

    def arrays(self) -> Arrays:
        return vars(self.frequencies) | {"shape": np.array([self.size, self.mean_length])}

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        size, mean_length = arrays["shape"]
        return cls(Tally(arrays["keys"], arrays["values"]), int(size), float(mean_length))


def collect(sample: Sample, texts: Texts) -> Collection:
    log, documents = sample.log, sample.documents
    found = np.zeros(len(log.words))
    for some in pieces(documents, 50_000):
        found += np.bincount(texts.counts(some, len(found)).indices, minlength=len(found))
    mean_length = texts.lengths(documents).sum() / max(len(documents), 1)
    frequencies = tally(log.word_hashes[found > 0], found[found > 0])
    return Collection(frequencies, len(documents), max(float(mean_length), 1.0))


@dataclass(frozen=True, eq=False)
class Lexical:
    KIND: ClassVar[str] = "lexical"

    method: str
    titles: Collection

    def score(self, log: SessionLog, searches: Ints) -> Floats:
        scores = [self._score(log, some) for some in pieces(searches, SEARCHES_AT_ONCE)]
        return np.concatenate([np.empty(0), *scores])

    def _score(self, log: SessionLog, searches: Ints) -> Floats:
        width = len(log.words)
        queries = log.queries.counts(np.repeat(log.asked[searches], log.sizes[searches]), width)
        titles = log.titles.counts(log.documents_of(searches), width)
        if self.method == "bm25":
            return (queries * self.titles.saturated(titles)) @ self.titles.idf(log)
        # Dirichlet smoothing by one average title's worth of words.
        frequencies, weight = self.titles.frequencies, self.titles.mean_length
        prior = weight * (frequencies[log.word_hashes] + 0.5) / (frequencies.values.sum() + 1)
        titles_length = titles.sum(axis=1)
        titles.data = np.log1p(titles.data / prior[titles.indices])
        matched = (queries * titles).sum(axis=1) + queries @ np.log(prior)
        return matched - queries.sum(axis=1) * np.log(titles_length + weight)

    def state(self) -> tuple[dict[str, Any], Arrays]:
        return {"method": self.method}, self.titles.arrays()

    @classmethod
    def restore(cls, facts: Mapping[str, Any], arrays: Arrays) -> Self:
        return cls(facts["method"], Collection.restore(arrays))


def fit(task: Task) -> Learnt:
    return Learnt(ranker=Lexical(task.name, collect(task.train, task.train.log.titles)))
