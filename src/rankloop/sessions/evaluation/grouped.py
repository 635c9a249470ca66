"""Intervals and tests whose sample is groups of searches.

The searches of one session, user or topic resemble each other. Counting each as fresh evidence
would make intervals too narrow, so each group gives one value: a pseudo-value, whose mean is the
figure itself and whose spread is the figure's standard error.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from rankloop.core.arrays import Floats, Ints, Mask
from rankloop.ranking.evaluation.paired import Pair, compare, decide, mean_of
from rankloop.ranking.evaluation.result import Comparison, Slice, System
from rankloop.ranking.evaluation.slices import TRAINING, Groups, by_training
from rankloop.ranking.metrics import Metric
from rankloop.sessions.logs.log import SessionLog
from rankloop.sessions.logs.samples import groups_of

LENGTH = "session length"
_LENGTHS = {"1 or 2": (1, 2), "3 or 4": (3, 4), "5 or more": (5, np.inf)}


@dataclass(frozen=True, eq=False)
class Measured:
    values: Floats
    """For each search, NaN where it does not count."""
    pooled: Callable[[Ints, Ints], Floats] | None = None
    """For a figure that is no mean: the pseudo-values of some searches, given their groups."""

    def by_group(self, searches: Ints, groups: Ints) -> Floats:
        searches = searches[~np.isnan(self.values[searches])]
        _, members = np.unique(groups[searches], return_inverse=True)
        if self.pooled:
            return self.pooled(searches, members)
        values, sizes = self.values[searches], np.bincount(members)
        return values.mean() + np.bincount(members, values - values.mean()) / sizes.mean()


@dataclass(frozen=True, eq=False)
class Panel:
    """Several systems' figures on the same searches."""

    log: SessionLog
    searches: Ints
    measured: Mapping[str, Mapping[str, Measured]]
    metrics: Sequence[Metric]
    pairs: Sequence[Pair]
    seen: Mapping[str, Mask]

    def overall(self) -> tuple[tuple[System, ...], tuple[Comparison, ...]]:
        systems, tests = self._judge(np.arange(len(self.searches)), self.metrics, self._groups())
        return systems, decide(tests)

    def slices(self, more: Mapping[str, Groups]) -> tuple[Slice, ...]:
        headline, groups, slices = self.metrics[0], self._groups(), []
        counts = ~np.isnan(next(iter(self.measured.values()))[headline.name].values)
        for by, parts in {**self._groupings(), **more}.items():
            for value, searches in parts:
                if count := int(counts[searches].sum()):
                    systems, tests = self._judge(searches, [headline], groups)
                    slices.append(Slice(by, value, count, systems, tuple(tests)))
        decided = iter(decide([test for part in slices for test in part.comparisons]))
        return tuple(
            replace(part, comparisons=tuple(islice(decided, len(part.comparisons))))
            for part in slices
        )

    def note(self) -> str:
        kind, count = groups_of(self.log)[0], len(np.unique(self._groups()))
        return f"Intervals and tests take the {count:,} {kind}s, not the queries, as the sample."

    def _groups(self) -> Ints:
        return groups_of(self.log)[1][self.log.session_of[self.searches]]

    def _groupings(self) -> dict[str, Groups]:
        lengths = np.diff(self.log.session_offsets)[self.log.session_of[self.searches]]
        seen = np.any([*self.seen.values()], axis=0)
        by_length = [
            (name, np.flatnonzero((lengths >= low) & (lengths <= high)))
            for name, (low, high) in _LENGTHS.items()
        ]
        is_mixed = seen.any() and not seen.all()
        return ({TRAINING: by_training(seen)} if is_mixed else {}) | {LENGTH: by_length}

    def _judge(
        self, searches: Ints, metrics: Sequence[Metric], groups: Ints
    ) -> tuple[tuple[System, ...], list[Comparison]]:
        values = {
            system: {m.name: figures[m.name].by_group(searches, groups) for m in metrics}
            for system, figures in self.measured.items()
        }
        systems = tuple(
            System(system, {m.name: mean_of(columns[m.name], m) for m in metrics})
            for system, columns in values.items()
        )
        flattered, tests = {name for name, mask in self.seen.items() if mask[searches].any()}, []
        for pair in self.pairs:
            for metric in metrics:
                control, treatment = (self.measured[s][metric.name].values[searches] for s in pair)
                gains = np.round(treatment - control, 10)
                test = compare(values, metric, pair)
                test = replace(test, wins=int((gains > 0).sum()), losses=int((gains < 0).sum()))
                tests.append(replace(test, decision="invalid") if flattered & {*pair} else test)
        return systems, tests


def pairs_of(systems: Sequence[str], first_is_treatment: bool) -> list[Pair]:
    first, *others = systems
    return [(other, first) if first_is_treatment else (first, other) for other in others]
