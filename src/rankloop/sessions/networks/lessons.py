"""What a network is taught: pages with clicks, and changes of query."""

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn import functional

from rankloop.core.arrays import Ints, Mask
from rankloop.core.data import rows_of
from rankloop.sessions.family import FAMILY
from rankloop.sessions.learning.parts import Task
from rankloop.sessions.logs.samples import Sample
from rankloop.sessions.networks.batches import Batch, Batcher, stretch_of
from rankloop.sessions.networks.designs.decoder import suggestion_loss
from rankloop.sessions.networks.designs.layers import Network
from rankloop.sessions.networks.trained import click_odds

_RESULTS_OF_A_PAGE = 10


class Lessons:
    """Numbered by stretch of a session. Stretches that teach nothing are left out."""

    def __init__(self, task: Task, sample: Sample, batcher: Batcher) -> None:
        self._batcher, self._log, member = batcher, sample.log, FAMILY[task.name]
        self._is_page, self._is_pair = np.zeros((2, self._log.searches), bool)
        self._is_page[sample.pages] = member.ranks
        self._is_pair[_once_if_private(sample, task)] = member.suggests
        self._searches = np.flatnonzero(self._is_page | self._is_pair)
        starts = np.unique(stretch_of(self._log, self._searches), return_index=True)[1]
        self._offsets = np.append(starts, len(self._searches))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def loss(
        self, network: Network, stretches: Ints, rng: np.random.Generator, entropy: float
    ) -> Tensor:
        searches = self._searches[rows_of(self._offsets, stretches)]
        pages, pairs = (searches[marks[searches]] for marks in (self._is_page, self._is_pair))
        batch, log = Batch(self._batcher, searches), self._log
        reading, losses = network.read(batch), []
        if len(pages):
            owners, results = np.repeat(pages, log.sizes[pages]), log.results_of(pages)
            taught = _some_of_each(owners, log.clicks[results] > 0, rng)
            owners, results = owners[taught], results[taught]
            odds = click_odds(network, batch, reading, owners, log.shown[results].astype(np.int64))
            clicks = self._batcher.tensor(log.clicks[results] > 0).float()
            losses.append(functional.binary_cross_entropy_with_logits(odds, clicks))
        if len(pairs):
            assert reading.prompt
            prompt, words = (
                reading.prompt[batch.places(pairs)],
                self._batcher.queries(log.asked[pairs + 1]),
            )
            following = network.decoder.follow(prompt, words, network.embedding)
            losses.append(suggestion_loss(*following, entropy))
        return torch.stack(losses).sum()


def _once_if_private(sample: Sample, task: Task) -> Ints:
    """However often a person repeats a query of their own, it teaches once."""
    log, pairs = sample.log, sample.pairs
    is_public = log.keys.is_in(task.public.keys).to_numpy()[log.asked[pairs + 1]]
    typed = pl.Series(log.people[log.session_of[pairs]] * len(log.queries) + log.meant[pairs + 1])
    return pairs[is_public | typed.is_first_distinct().to_numpy()]


def _some_of_each(owners: Ints, is_clicked: Mask, rng: np.random.Generator) -> Ints:
    """Of a long page, so many clicked results and so many others, drawn afresh each time."""
    kinds = 2 * owners + is_clicked
    order = np.lexsort((rng.random(len(kinds)), kinds))
    turns = np.arange(len(kinds)) - np.searchsorted(kinds[order], kinds[order])
    return order[turns < _RESULTS_OF_A_PAGE]
