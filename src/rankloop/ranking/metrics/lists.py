"""What a metric is given: the labels of many queries, and one system's ranking of them."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from rankloop.core.arrays import Floats, Ints, Mask
from rankloop.core.data import offsets_of, rows_of
from rankloop.core.errors import InputError
from rankloop.ranking.metrics.conventions import Convention, find_convention
from rankloop.ranking.metrics.standing import (
    Hits,
    Rows,
    Standing,
    choose_rows,
    stand,
    stand_together,
    within,
)

T = TypeVar("T")
Cut = int | Fraction | None
"""How far down a list to look: so many places, a share of the query's documents, or all of it."""
WHOLE_LIST = 2**40


class Judgments:
    """The label side of every metric. What it works out is kept for the next system's scores.

    `judged` marks the rows that have a label, where some do not (their label is given as 0).
    `top` is the highest label of a larger table, if these queries are a part of one.
    """

    def __init__(
        self,
        labels: ArrayLike,
        offsets: ArrayLike,
        convention: str | Convention = "rankloop",
        *,
        doc_ids: pl.Series | None = None,
        judged: Mask | None = None,
        top: float = 1.0,
    ) -> None:
        self.labels: Floats = np.require(labels, np.float64, ["C", "W"])
        self.offsets: Ints = np.require(offsets, np.int64, ["C", "W"])
        self.convention = find_convention(convention)
        self.doc_ids = doc_ids
        self.judged = judged
        self.top = top
        self.queries = len(self.offsets) - 1
        self.sizes: Ints = np.diff(self.offsets)
        self._kept: dict[object, Any] = {}
        if self.offsets[0] != 0 or self.offsets[-1] != len(self.labels) or (self.sizes < 0).any():
            raise InputError(f"The offsets must rise from 0 to {len(self.labels):,}, the rows.")
        if not np.isfinite(self.labels).all():
            raise InputError("Some labels are missing or infinite. Give them a value or drop them.")

    @cached_property
    def gaining(self) -> Rows:
        """The rows with a label above 0."""
        return choose_rows(np.flatnonzero(self.labels > 0), self.offsets)

    @cached_property
    def relevant(self) -> Rows:
        if self.convention.relevant_from is not None:
            is_relevant = self.labels >= self.convention.relevant_from
        elif self.convention.relevant_above > 0:
            is_relevant = self.labels > self.convention.relevant_above
        else:
            return self.gaining
        return choose_rows(np.flatnonzero(is_relevant), self.offsets)

    def count(self, marked: Mask | None) -> Ints:
        """How many of each query's rows are marked. None marks them all."""
        if marked is None:
            return self.sizes
        return np.diff(np.searchsorted(np.flatnonzero(marked), self.offsets))

    def depths(self, cut: Cut) -> Ints:
        """For each query, how many places a metric with this cut looks at."""
        if not isinstance(cut, Fraction):
            return np.full(self.queries, min(cut or WHOLE_LIST, WHOLE_LIST))
        # In whole numbers, since 0.07 * 100 is just above 7 in floating point.
        return np.maximum(-(-self.count(self.judged) * cut.numerator // cut.denominator), 1)

    def keep(self, key: object, compute: Callable[[], T]) -> T:
        """For a metric's own work on the labels: computed once for each key."""
        if key not in self._kept:
            self._kept[key] = compute()
        return self._kept[key]

    def with_ties_averaged(self) -> "Judgments":
        """The same labels and what is known of them, for tied scores in every order."""
        fair = copy(self)
        fair.convention = replace(self.convention, ties="averaged", ties_share_precision=False)
        return fair


class Ranking:
    """One system's order of every query's rows. Rows without a score tie for the last place.

    `returned` marks the rows in the system's lists, where it did not return them all.
    """

    def __init__(self, judgments: Judgments, scores: ArrayLike, returned: Mask | None = None):
        self.judgments = judgments
        self.convention = judgments.convention
        self.lengths = judgments.count(returned)
        self.scores = _comparable(scores, returned, self.convention)
        if self.scores.shape != judgments.labels.shape:
            raise InputError(
                f"There are {len(judgments.labels):,} rows, and scores of shape "
                f"{self.scores.shape}. Give one score for each row."
            )

    @cached_property
    def is_random(self) -> bool:
        """Whether all rows tie, and each of their orders counts alike."""
        is_whole = self.convention.ties == "averaged" and self.lengths is self.judgments.sizes
        return is_whole and bool((self.scores == self.scores[:1]).all())

    def hits(self, rows: Rows, cut: Cut) -> Hits:
        order, gaining = self._order
        standing = gaining if rows is self.judgments.gaining else self._stand(rows, order)
        depths = np.minimum(self.judgments.depths(cut), self.lengths)
        if (depths == self.judgments.sizes).all():
            return Hits(slice(None), rows.query, standing.above, standing.tied, standing.tied)
        return within(rows, standing, depths)

    @cached_property
    def among_relevant(self) -> Standing:
        """How the relevant rows stand when the others are taken away."""
        rows = self.judgments.relevant
        return stand_together(self._order[0][rows.index], rows.offsets)

    def total(self, hits: Hits, values: Floats) -> Floats:
        """The sum of the hits' values in each query."""
        return np.bincount(hits.query, values, self.judgments.queries).astype(np.float64)

    def _stand(self, rows: Rows, order: Floats) -> Standing:
        return stand(order[rows.index], rows.offsets, order, self.judgments.offsets)

    @cached_property
    def _order(self) -> tuple[Floats, Standing]:
        """Scores with ties broken as the convention says, and how the gaining rows stand."""
        rows = self.judgments.gaining
        standing = self._stand(rows, self.scores)
        if self.convention.ties == "averaged":
            return self.scores, standing
        if self.judgments.judged is None:
            queries = np.unique(rows.query[standing.tied > 1])
        else:
            queries = np.arange(self.judgments.queries)
        if not len(queries):
            return self.scores, standing
        order = _break_ties(self.scores, self.judgments, queries)
        again = rows_of(rows.offsets, queries)
        counts = np.zeros(self.judgments.queries, np.int64)
        counts[queries] = rows.counts[queries]
        untied = stand(order[rows.index[again]], offsets_of(counts), order, self.judgments.offsets)
        standing.above[again], standing.tied[again] = untied.above, untied.tied
        return order, standing


def share(part: Floats, whole: Floats | Ints) -> Floats:
    """`part / whole`, and NaN where the whole is 0."""
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)


def _comparable(scores: ArrayLike, returned: Mask | None, convention: Convention) -> Floats:
    if convention.float32:
        with np.errstate(over="ignore"):
            scores = np.asarray(scores).astype(np.float32)
    values = np.require(scores, np.float64, ["C", "W"])
    if returned is not None:
        return np.where(returned, np.fmax(values, np.finfo(np.float64).min), -np.inf)
    return np.fmax(values, -np.inf) if np.isnan(values).any() else values


def _break_ties(scores: Floats, judgments: Judgments, queries: Ints) -> Floats:
    """Scores in the same order, with no two alike within the given queries."""
    rows = rows_of(judgments.offsets, queries)
    keys = {"query": -np.repeat(queries, judgments.sizes[queries]), "score": scores[rows]}
    frame = pl.DataFrame(keys)
    if judgments.convention.ties == "worst label first":
        frame = frame.with_columns(tie=-judgments.labels[rows])
    elif judgments.convention.ties == "by document id, descending":
        if judgments.doc_ids is None:
            raise InputError(
                f"The {judgments.convention.name} convention orders tied scores by document id, "
                "and there are no ids. Name their column with --doc, or use another convention."
            )
        frame = frame.with_columns(tie=judgments.doc_ids.gather(rows))
    order = frame.select(pl.arg_sort_by(frame.columns, descending=True, maintain_order=True))
    untied = scores.copy()
    untied[rows[order.to_series().to_numpy()]] = -np.arange(len(rows))
    return untied
