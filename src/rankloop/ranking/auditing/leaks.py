"""Each column against the label: how well it ranks, and whether that is too good to be true."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rankloop.core.arrays import Floats, Ints
from rankloop.core.data import RankingData, query_of_rows
from rankloop.core.schema import Schema
from rankloop.ranking.auditing import leak_signs as signs
from rankloop.ranking.auditing.leak_signs import Judged, Leak
from rankloop.ranking.auditing.pairs import agreement, sample_pairs

_NEIGHBOURS = 2_000
_COLUMNS_AT_ONCE = 32


@dataclass(frozen=True)
class Screening:
    leaks: dict[str, Leak]
    values: Floats
    """Each column's ranking value, from 0.5 (chance) to 1. NaN where it cannot be measured."""
    sorted_by_label: bool


def find_leaks(data: RankingData) -> dict[str, str]:
    """The columns that give the label away beyond reasonable doubt, each with the reason."""
    return {name: leak.why for name, leak in screen(data).leaks.items() if leak.certain}


def leaks_among_left_out(data: RankingData) -> dict[str, str]:
    """The same for the columns that are no features but were kept, such as a saved row index."""
    names = tuple(name for name in data.origin.left_out if name in data.kept)
    if not names:
        return {}
    block = np.empty((data.rows, len(names)), dtype=np.float32)
    categories: dict[str, tuple[str, ...]] = {}
    for place, name in enumerate(names):
        cells = data.kept[name]
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() > cells.null_count():
            numbers, categories[name] = cells.rank("dense"), ()
        block[:, place] = numbers.to_numpy()
    return find_leaks(replace(data, features=block, schema=Schema(names, categories)))


def screen(data: RankingData) -> Screening:
    names = data.schema.names
    values = np.full(len(names), np.nan)
    judged = _judged_rows(data)
    if judged is None:
        return Screening({}, values, sorted_by_label=False)
    above = _rows_with_a_successor(data)
    columns = zip(
        _columns(data, judged.pairs.rows),
        _columns(data, above),
        _columns(data, above + 1),
        strict=True,
    )
    leaks = {}
    for number, (cells, first, second) in enumerate(columns):
        is_text = names[number] in data.schema.categories
        groups = signs.groups_of(cells, is_text, judged)
        if groups is None:
            continue
        grouped = agreement(signs.mean_labels(groups, judged), judged.pairs)
        counts = grouped if is_text else agreement(cells, judged.pairs)
        values[number] = counts.value
        found = [
            *(() if is_text else signs.row_order_signs(first, second, counts, judged)),
            *signs.copy_signs(cells, groups, judged),
            *signs.order_signs(counts, judged, "alone"),
            *signs.order_signs(grouped, judged, "with its values put in another order"),
            # A text column's zero is its first category, and no blank.
            *signs.flag_signs(cells + 1 if is_text else cells, judged),
        ]
        if found:
            leaks[names[number]] = max(found, key=lambda leak: leak.certain)
    return Screening(leaks, values, judged.sorted_by_label)


def _judged_rows(data: RankingData) -> Judged | None:
    if data.labels is None:
        return None
    pairs = sample_pairs(data, data.labels)
    if not pairs.evidence:
        return None
    labels = data.labels[pairs.rows]
    edges = np.unique(labels)
    if len(edges) > signs.LABEL_BANDS:
        edges = np.unique(np.quantile(labels, np.linspace(0, 1, signs.LABEL_BANDS)))
    by_place = agreement(pairs.rows.astype(np.float64), pairs)
    is_sorted = signs.error_of(by_place, pairs) <= signs.SUSPECT_ERROR
    return Judged(pairs, labels, np.searchsorted(edges, labels), is_sorted)


def _rows_with_a_successor(data: RankingData) -> Ints:
    """Some rows that are not the last of their query, in the order of the input."""
    rows = np.flatnonzero(np.diff(query_of_rows(data.offsets)) == 0)
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _NEIGHBOURS), replace=False)
    return rows[np.argsort(data.input_rows[rows])]


def _columns(data: RankingData, rows: Ints) -> Iterator[Floats]:
    for start in range(0, len(data.schema.names), _COLUMNS_AT_ONCE):
        block = data.features[rows, start : start + _COLUMNS_AT_ONCE]
        yield from block.T.astype(np.float64, order="C")
