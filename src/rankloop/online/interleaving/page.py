"""What a merge gives."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

Ranking = tuple[Hashable, ...]
"""One ranker's items, the best first, with no repeats."""
Credit = tuple[float, ...]
"""What a unit of reward on one position gives each ranker."""
Merged = tuple[list[Hashable], list[int | None], list[Credit] | None]
"""A method's answer: items, their teams by number, and credits unless each team takes it all."""


@dataclass
class Page:
    """The items to show, and whom engagement with each of them credits."""

    method: str
    rankers: tuple[str, ...]
    items: list[Any]
    teams: list[str | None]
    """For each position, the ranker that it counts for, or None where it favours no one."""
    _rankings: Sequence[Ranking] = field(repr=False)
    _credits: list[Credit] | None = field(repr=False)

    @cached_property
    def ranks(self) -> list[tuple[int | None, ...]]:
        """For each position, its item's rank in each ranker's list: from 1, None where absent."""
        columns = [map(ranks_in(ranking).get, self.items) for ranking in self._rankings]
        return list(zip(*columns, strict=True))

    def credits(self) -> list[Credit]:
        """For each position, what a unit of reward on it gives each ranker. Never negative."""
        if self._credits is not None:
            return list(self._credits)
        nothing = (0.0,) * len(self.rankers)
        earned: dict[str | None, Credit] = {None: nothing}
        for number, name in enumerate(self.rankers):
            earned[name] = (*nothing[:number], 1.0, *nothing[number + 1 :])
        return [earned[team] for team in self.teams]


def ranks_in(ranking: Ranking) -> dict[Hashable, int]:
    return dict(zip(ranking, range(1, len(ranking) + 1), strict=True))


def above_least(scores: Sequence[float]) -> Credit:
    """Scores as credit: only their differences count, so the least becomes 0."""
    least = min(scores)
    return tuple([round(score - least, 12) for score in scores])


def favourite(credit: Credit) -> int | None:
    """The one ranker that earns the most, if there is one."""
    most = max(credit)
    return credit.index(most) if credit.count(most) == 1 else None
