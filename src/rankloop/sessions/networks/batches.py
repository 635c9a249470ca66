"""Stretches of sessions as tensors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rankloop.core.arrays import Ints
from rankloop.core.data import offsets_of
from rankloop.sessions.learning.settings import Settings
from rankloop.sessions.logs.live import LONGEST_SESSION
from rankloop.sessions.logs.log import SessionLog
from rankloop.sessions.networks.vocabulary import Vocabulary

QUERY_WORDS, TITLE_WORDS, BODY_WORDS = 20, 24, 64
_MOST_CLICKS, _EARLIER_QUERIES = 5, 10


@dataclass(frozen=True, eq=False)
class Words:
    """A row for each text, padded."""

    ids: Tensor
    """In the vocabulary."""
    tokens: Tensor
    """In the log's lexicon, which tells unknown words apart. -1 is padding."""
    lexicon: list[str]

    @property
    def mask(self) -> Tensor:
        """An empty text keeps one place, so that pooling has something to pool."""
        mask = self.tokens >= 0
        mask[:, 0] = True
        return mask

    def __getitem__(self, rows: Tensor) -> "Words":
        return replace(self, ids=self.ids[rows], tokens=self.tokens[rows])


class Batcher:
    def __init__(
        self, log: SessionLog, vocabulary: Vocabulary, settings: Settings, device: torch.device
    ) -> None:
        self.log, self.settings, self.device = log, settings, device
        self._translation = vocabulary.translation(log)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)

    def queries(self, queries: Ints) -> Words:
        return self._words(self.log.queries.padded(queries, QUERY_WORDS))

    def documents(self, documents: Ints) -> Words:
        tokens = self.log.titles.padded(documents, TITLE_WORDS)
        if self.settings.body:
            tokens = np.hstack((tokens, self.log.bodies.padded(documents, BODY_WORDS)))
            tokens = np.take_along_axis(tokens, np.argsort(tokens < 0, kind="stable"), axis=1)
            tokens = tokens[:, : (tokens >= 0).sum(axis=1).max(initial=1)]
        return self._words(tokens)

    def _words(self, tokens: Ints) -> Words:
        return Words(self.tensor(self._translation[tokens]), self.tensor(tokens), self.log.words)


class Batch:
    """The wanted searches, each with those before it. Only what a network asks for is made.

    A very long session is read in stretches, each from a fresh state.
    """

    def __init__(self, batcher: Batcher, wanted: Ints) -> None:
        self.batcher, self.log = batcher, batcher.log
        self._starts, stretches = np.unique(stretch_of(self.log, wanted), return_inverse=True)
        lengths = np.zeros(len(self._starts), np.int64)
        np.maximum.at(lengths, stretches, wanted - self._starts[stretches] + 1)
        rows = np.repeat(np.arange(len(lengths)), lengths)
        steps = np.arange(len(rows)) - offsets_of(lengths)[rows]
        self.searches = self._starts[rows] + steps
        self.shape = len(lengths), int(lengths.max())
        self.rows, self.steps = batcher.tensor(rows), batcher.tensor(steps)

    def places(self, searches: Ints) -> Tensor:
        """Where some of the wanted searches are in `searches`."""
        return self.batcher.tensor(np.searchsorted(self.searches, searches))

    @cached_property
    def queries(self) -> Words:
        return self.batcher.queries(self.log.asked[self.searches])

    @cached_property
    def clicks(self) -> tuple[Words, Tensor]:
        """The clicked documents, and for each search its last ones in their turns, then -1."""
        documents, starts = self.log.clicked
        ends = starts[self.searches + 1]
        firsts = np.maximum(starts[self.searches], ends - _MOST_CLICKS)
        places = firsts[:, None] + np.arange((ends - firsts).max(initial=1))
        is_click = places < ends[:, None]
        distinct, numbers = np.unique(documents[places[is_click]], return_inverse=True)
        grid = np.full(places.shape, -1)
        grid[is_click] = numbers
        return self.batcher.documents(distinct), self.batcher.tensor(grid)

    @cached_property
    def earlier(self) -> tuple[Words, Tensor]:
        """Queries from the users' earlier sessions, and which stretch each is for."""
        sessions = self.log.session_of[self._starts]
        found = [self.log.earlier_searches(session, _EARLIER_QUERIES) for session in sessions]
        searches = np.array([search for each in found for search in each], np.int64)
        owners = np.repeat(np.arange(len(found)), [len(each) for each in found])
        return self.batcher.queries(self.log.asked[searches]), self.batcher.tensor(owners)


def stretch_of(log: SessionLog, searches: Ints) -> Ints:
    """The first search of each one's stretch."""
    return searches - log.places[searches] % LONGEST_SESSION
