"""A generated table of web-search judgments, with flaws that are planted and recorded.

Each document has a few hidden traits. Features are noisy, skewed views of the traits, shifted by
their query; the grade is a noisy function of the same traits. The seed draws the rows only: what
each column means is fixed, so tables from two seeds are samples of one population.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rankloop.core.arrays import Floats, Ints
from rankloop.core.data import offsets_of, query_of_rows
from rankloop.core.errors import InputError

Column = NDArray[Any]
"""Counts stay whole numbers, as in a real export."""

FEWEST_ROWS = 100
_TRAITS = 14
_SOUND_FEATURES = 107
_MEAN_QUERY, _LARGEST_QUERY = 120, 908
_SKEWED_GRADES = (0.56, 0.30, 0.11, 0.02, 0.01)
_EVEN_GRADES = (0.38, 0.28, 0.17, 0.11, 0.06)


@dataclass(frozen=True)
class Flaw:
    kind: str
    """The kind of finding that the audit should report."""
    columns: tuple[str, ...]
    description: str


@dataclass(frozen=True)
class Generated:
    table: pl.DataFrame
    planted: tuple[Flaw, ...]


def generate_judgments(rows: int = 235_000, seed: int = 0, flaws: bool = True) -> Generated:
    """A table of `query_id`, a grade from 0 to 4 in `rank`, and anonymous features.

    With flaws there are 144 features, two of which leak the grade. Without, there are 107.
    """
    if rows < FEWEST_ROWS:
        raise InputError(f"{rows:,} rows are too few to generate. Ask for {FEWEST_ROWS} or more.")
    rng = np.random.default_rng(seed)
    query = query_of_rows(offsets_of(_query_sizes(rng, rows)))
    traits = _traits(rng, query)
    grades = _grades(rng, traits, query, _SKEWED_GRADES if flaws else _EVEN_GRADES)
    draft = _Draft(rng, query, traits, grades, _sound_features(rng, traits, query), [])
    places = np.arange(len(draft.columns))
    if flaws:
        _plant_idle_columns(draft)
        _plant_redundant_columns(draft)
        _plant_conflicts_and_leaks(draft)
        places = np.random.default_rng(0).permutation(len(draft.columns))
    names = [f"feature_{place}" for place in places]
    features = {names[column]: draft.columns[column] for column in np.argsort(places)}
    table = pl.DataFrame({"query_id": query + 1, "rank": draft.grades} | features, nan_to_null=True)
    planted = tuple(
        Flaw(kind, tuple(names[column] for column in columns), description)
        for kind, columns, description in draft.planted
    )
    return Generated(table, planted)


def _query_sizes(rng: np.random.Generator, rows: int) -> Ints:
    """Skewed sizes that sum to `rows`. Small tables get small queries, so as to have many."""
    mean = int(np.clip(rows // 80, 8, _MEAN_QUERY))
    largest = min(_LARGEST_QUERY * mean // _MEAN_QUERY, rows // 10)
    others = rows // mean - 2
    weights = np.minimum(rng.gamma(2.5, size=others), 12)
    sizes = 1 + rng.multinomial(rows - largest - 1 - others, weights / weights.sum())
    return rng.permutation(np.concatenate(([1, largest], sizes)))


def _per_query(rng: np.random.Generator, query: Ints) -> Floats:
    return rng.normal(size=query[-1] + 1)[query]


def _traits(rng: np.random.Generator, query: Ints) -> Floats:
    """A row per trait, of variance 1. All share a little, as good pages are good in many ways."""
    shared = rng.normal(size=len(query))
    own = rng.normal(size=(_TRAITS, len(query)))
    by_query = np.array([_per_query(rng, query) for _ in range(_TRAITS)])
    return np.sqrt(0.2) * shared + np.sqrt(0.65) * own + np.sqrt(0.15) * by_query


def _grades(
    rng: np.random.Generator, traits: Floats, query: Ints, shares: tuple[float, ...]
) -> Ints:
    body, title, anchor, links, clicks, spam, length, freshness = traits[:8]
    wants_news = _per_query(rng, query) > 0.8
    merit = (
        0.35 * body
        + 0.25 * anchor
        + 0.5 * np.tanh(title)
        + 0.4 * np.maximum(clicks, 0)
        + 0.3 * np.tanh(body) * np.tanh(links)
        + 0.25 * np.minimum(title, links)
        - 0.6 * (spam > 1.2)
        - 0.12 * length**2
        + 0.4 * wants_news * freshness
    )
    # Queries differ in how much there is to find, and judges disagree.
    judged = merit + 0.5 * _per_query(rng, query) + rng.normal(size=len(query))
    return np.searchsorted(np.quantile(judged, np.cumsum(shares)[:-1]), judged)


def _sound_features(rng: np.random.Generator, traits: Floats, query: Ints) -> list[Column]:
    design = np.random.default_rng(0)
    columns = []
    for number in range(_SOUND_FEATURES):
        loading, shift = design.uniform(0.45, 0.8), design.uniform(0.1, 0.35)
        view = (
            loading * traits[number % _TRAITS]
            + shift * _per_query(rng, query)
            + np.sqrt(1 - loading**2 - shift**2) * rng.normal(size=len(query))
        )
        columns.append(_measured(rng, view, int(design.integers(6)), design.uniform(1, 12)))
    return columns


def _measured(rng: np.random.Generator, view: Floats, shape: int, scale: float) -> Column:
    """A standard normal value as a search engine would log it."""
    match shape:
        case 0:  # a text score, 0 where no term matches
            return np.round(scale * np.maximum(view + 0.7, 0), 4)
        case 1:  # a count of terms
            return rng.poisson(scale / 3 * np.exp(0.8 * view))
        case 2:  # a count of links or visits, with a heavy tail
            return np.exp(2 + scale / 3 + 1.5 * view).astype(np.int64)
        case 3:  # a share
            return np.round(1 / (1 + np.exp(scale / 6 - 1.5 * view)), 5)
        case 4:  # a log-likelihood
            return np.round(-scale * np.exp(-0.4 * view), 4)
        case _:  # the share of four query terms that occur
            return np.digitize(view, (-0.8, -0.1, 0.5, 1.1)) / 4


@dataclass
class _Draft:
    rng: np.random.Generator
    query: Ints
    traits: Floats
    grades: Ints
    columns: list[Column]
    planted: list[tuple[str, list[int], str]]

    def noise(self) -> Floats:
        return self.rng.normal(size=len(self.query))

    def some_rows(self, share: float) -> Ints:
        rows = len(self.query)
        return self.rng.choice(rows, max(2, round(share * rows)), replace=False)

    def add(self, kind: str, description: str, *columns: Column, like: int | None = None) -> None:
        numbers = list(range(len(self.columns), len(self.columns) + len(columns)))
        self.columns += columns
        self.planted.append((kind, numbers if like is None else [like, *numbers], description))


def _plant_idle_columns(draft: _Draft) -> None:
    rng, rows = draft.rng, len(draft.query)
    for value in (0.0, 1.0, -1.0):
        draft.add("constant", "one value in every row", np.full(rows, value))
    for shape in (0, 2, 3, 4):
        column = _measured(rng, _per_query(rng, draft.query), shape, 5)
        draft.add("query_constant", "one value for each query", column)
    for trait, share in enumerate((0.03, 0.02, 0.015, 0.01, 0.005, 0.002)):
        view = draft.traits[trait] + 2 * draft.noise()
        filled = np.argsort(view)[-max(2, round(share * rows)) :]
        column = np.zeros(rows)
        column[filled] = np.round(1 + rng.exponential(5, len(filled)), 2)
        draft.add("sparse", "nearly always zero", column)
    for number, kind, value, share in (
        (20, "missing", np.nan, 0.25),
        (21, "missing", np.nan, 0.06),
        (22, "missing", np.nan, 0.01),
        (23, "infinite", np.inf, 0.002),
        (24, "infinite", -np.inf, 0.001),
    ):
        draft.columns[number] = draft.columns[number].astype(np.float64)
        draft.columns[number][draft.some_rows(share)] = value
        draft.planted.append((kind, [number], f"{kind} cells"))


def _plant_redundant_columns(draft: _Draft) -> None:
    for number in (0, 1, 2):
        draft.add("duplicate", "an exact copy", draft.columns[number], like=number)
    for number in (3, 4, 5):
        source = draft.columns[number]
        spread = np.subtract(*np.quantile(source, (0.8, 0.2)))
        copy = np.round(source + 0.01 * spread * draft.noise(), 5)
        draft.add("collinear", "a copy plus a little noise", copy, like=number)
    for trait, size, shape in ((0, 5, 4), (3, 4, 2), (6, 4, 3), (10, 3, 4)):
        centre = 0.7 * draft.traits[trait] + 0.7 * draft.noise()
        views = [centre + 0.2 * draft.noise() for _ in range(size)]
        cluster = [_measured(draft.rng, view, shape, 3 + n) for n, view in enumerate(views)]
        draft.add("collinear", "variants of one measurement", *cluster)


def _plant_conflicts_and_leaks(draft: _Draft) -> None:
    rng, query, rows = draft.rng, draft.query, len(draft.query)
    # Some documents were judged twice, a grade apart: a row becomes a copy of the one above it.
    even = np.arange(0, rows - 1, 2)
    first = rng.choice(even[query[even] == query[even + 1]], max(2, rows // 500), replace=False)
    source = np.arange(rows)
    source[first + 1] = first
    draft.grades[first + 1] = np.abs(draft.grades[first] - 1)
    draft.planted.append(("conflict", [], "repeated rows with different grades"))
    draft.planted.append(("imbalance", [], "the top grades are rare"))

    # The export lists each query's best documents first, and then numbers the rows.
    order = np.lexsort((-draft.grades, query))
    draft.grades, source = draft.grades[order], source[order]
    for number, column in enumerate(draft.columns):
        draft.columns[number] = column[source]
    serial = 100_000 + np.cumsum(rng.integers(1, 4, rows))
    draft.add("leak", "a serial number, in a file sorted by grade", serial)
    leak = np.round(0.2 * draft.grades + 0.02 * draft.noise(), 4)
    draft.add("leak", "computed from the grade", leak)
