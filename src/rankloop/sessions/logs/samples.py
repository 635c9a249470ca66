"""Parts of a log. A session is never divided, nor is a topic or a user where those are known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankloop.core.arrays import Floats, Ints
from rankloop.sessions.logs.log import SessionLog

_FEWEST_GROUPS = 5


@dataclass(frozen=True, eq=False)
class Sample:
    log: SessionLog
    sessions: Ints

    @cached_property
    def searches(self) -> Ints:
        return self.log.searches_of(self.sessions)

    @cached_property
    def with_results(self) -> Ints:
        return self.searches[self.log.sizes[self.searches] > 0]

    @cached_property
    def pages(self) -> Ints:
        """The searches that say something of ranking."""
        return self.searches[self.log.teaches[self.searches]]

    @cached_property
    def pairs(self) -> Ints:
        """The searches that are followed by another query."""
        return self.searches[self.log.is_reformulated[self.searches]]

    @cached_property
    def documents(self) -> Ints:
        is_shown = np.zeros(len(self.log.titles), bool)
        for searches in pieces(self.searches, 10_000):
            is_shown[self.log.documents_of(searches)] = True
        return np.flatnonzero(is_shown)

    def scored_by(self, score: Callable[[SessionLog, Ints], Floats]) -> Floats:
        """A score for each result. It is 0 where no order would be better than another."""
        scores = np.zeros(self.log.sizes[self.searches].sum())
        matters = np.repeat(self.log.teaches[self.searches], self.log.sizes[self.searches])
        scores[matters] = score(self.log, self.pages)
        return scores


def whole(log: SessionLog) -> Sample:
    return Sample(log, np.arange(log.sessions))


def pieces(numbers: Ints, size: int) -> list[Ints]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def groups_of(log: SessionLog) -> tuple[str, Ints]:
    """What makes sessions alike, and each session's group."""
    for kind, known in (("topic", log.topics), ("user", log.users)):
        if len(np.unique(known[known >= 0])) >= _FEWEST_GROUPS:
            return kind, np.where(known < 0, known.max() + 1 + np.arange(log.sessions), known)
    return "session", np.arange(log.sessions)


def deal(sample: Sample, parts: int, seed: int) -> list[tuple[Sample, Sample]]:
    """Each of so many parts, after the rest. There are fewer parts if there are fewer groups."""
    _, groups = np.unique(groups_of(sample.log)[1][sample.sessions], return_inverse=True)
    count = int(groups.max(initial=-1)) + 1
    part = np.random.default_rng(seed).permutation(count)[groups] % parts
    log, sessions = sample.log, sample.sessions
    return [
        (Sample(log, sessions[part != number]), Sample(log, sessions[part == number]))
        for number in range(min(parts, count) if count > 1 else 0)
    ]


def set_aside(sample: Sample, share: float, most: int, seed: int) -> tuple[Sample, Sample]:
    """The rest, and about so large a share of the sessions, but not many over `most`."""
    _, groups = np.unique(groups_of(sample.log)[1][sample.sessions], return_inverse=True)
    turns = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    wanted = min(share * len(sample.sessions), most)
    last = min(np.searchsorted(np.cumsum(np.bincount(turns)), wanted), turns.max() - 1)
    is_aside = turns <= last
    log, sessions = sample.log, sample.sessions
    return Sample(log, sessions[~is_aside]), Sample(log, sessions[is_aside])


def some(log: SessionLog, searches: Ints, most: int, seed: int) -> Ints:
    """At most so many of the searches. Samples that overlap pick mostly the same ones."""
    luck = np.random.default_rng(seed).random(log.searches)[searches]
    return np.sort(searches[np.argsort(luck)[:most]])
