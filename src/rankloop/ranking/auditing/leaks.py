"""Each column against the label: how well it ranks, and whether that is too good to be true."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rankloop.core.arrays import Floats, Ints, Mask
from rankloop.core.data import RankingData, query_of_rows
from rankloop.ranking.auditing.pairs import Agreement, Pairs, agreement, sample_pairs

# The share of pairs that a column may get wrong and still be a leak, or a suspect. The best
# features of the public benchmarks get a fifth or more wrong.
_LEAK_ERROR, _SUSPECT_ERROR = 0.01, 0.05
_FEWEST_ROWS_FOR_A_COPY = 10
_FEWEST_ROWS = 30
_ROWS_PER_CATEGORY = 5
_LABEL_BANDS = 32
_NEIGHBOURS = 2_000
_COLUMNS_AT_ONCE = 64


@dataclass(frozen=True)
class Leak:
    why: str
    certain: bool


@dataclass(frozen=True)
class Screening:
    leaks: dict[str, Leak]
    values: Floats
    """Each column's ranking value, from 0.5 (chance) to 1. NaN where it cannot be measured."""
    sorted_by_label: bool


@dataclass(frozen=True)
class _Sample:
    pairs: Pairs
    labels: Floats
    bands: Ints
    """Each row's label as a small number. Labels with many values share bands."""
    sorted_by_label: bool


def find_leaks(data: RankingData) -> dict[str, str]:
    """The columns that give the label away beyond reasonable doubt, each with the reason."""
    return {name: leak.why for name, leak in screen(data).leaks.items() if leak.certain}


def screen(data: RankingData) -> Screening:
    names = data.schema.names
    values = np.full(len(names), np.nan)
    sample = _sample(data)
    if sample is None:
        return Screening({}, values, sorted_by_label=False)
    above = _rows_with_a_successor(data)
    columns = zip(
        _columns(data, sample.pairs.rows),
        _columns(data, above),
        _columns(data, above + 1),
        strict=True,
    )
    leaks = {}
    for number, (cells, first, second) in enumerate(columns):
        is_text = names[number] in data.schema.categories
        scores = _mean_label_of_category(cells, sample) if is_text else cells
        if scores is None:
            continue
        counts = agreement(scores, sample.pairs)
        values[number] = counts.value
        by_order = None if is_text else _row_order_leak(first, second, counts, sample)
        found = [leak for leak in (by_order, *_label_leaks(cells, counts, sample)) if leak]
        if found:
            leaks[names[number]] = max(found, key=lambda leak: leak.certain)
    return Screening(leaks, values, sample.sorted_by_label)


def _sample(data: RankingData) -> _Sample | None:
    if data.labels is None:
        return None
    pairs = sample_pairs(data, data.labels)
    if not pairs.evidence:
        return None
    labels = data.labels[pairs.rows]
    edges = np.unique(labels)
    if len(edges) > _LABEL_BANDS:
        edges = np.unique(np.quantile(labels, np.linspace(0, 1, _LABEL_BANDS)))
    by_place = agreement(pairs.rows.astype(np.float64), pairs)
    is_sorted = _error(by_place, pairs) <= _SUSPECT_ERROR
    return _Sample(pairs, labels, np.searchsorted(edges, labels), is_sorted)


def _rows_with_a_successor(data: RankingData) -> Ints:
    """Some rows that are not the last of their query, in the order of the input."""
    rows = np.flatnonzero(np.diff(query_of_rows(data.offsets)) == 0)
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _NEIGHBOURS), replace=False)
    return rows[np.argsort(data.input_rows[rows])]


def _columns(data: RankingData, rows: Ints) -> Iterator[Floats]:
    for start in range(0, len(data.schema.names), _COLUMNS_AT_ONCE):
        block = data.features[rows, start : start + _COLUMNS_AT_ONCE]
        yield from block.T.astype(np.float64, order="C")


def _mean_label_of_category(cells: Floats, sample: _Sample) -> Floats | None:
    """A text column as a score. None where it has so many values that it would fit any label."""
    _, category, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    if len(sizes) * _ROWS_PER_CATEGORY > sample.pairs.evidence:
        return None
    return (np.bincount(category, sample.labels) / sizes)[category]


def _error(counts: Agreement, pairs: Pairs) -> float:
    """The share of complete pairs out of order, plus a margin that shrinks with the evidence."""
    complete = counts.right + counts.wrong + counts.tied
    if not complete:
        return 1.0
    evidence = pairs.evidence * complete / len(pairs.better)
    return (counts.wrong + counts.tied / 2) / complete + 0.5 / evidence


def _label_leaks(cells: Floats, counts: Agreement, sample: _Sample) -> Iterator[Leak]:
    is_copy = np.array_equal(cells, sample.labels.astype(np.float32))
    if is_copy and sample.pairs.evidence >= _FEWEST_ROWS_FOR_A_COPY:
        yield Leak("it is a copy of the label", certain=True)
    error = _error(counts, sample.pairs)
    if error <= _SUSPECT_ERROR:
        share = (counts.right + counts.tied / 2) / (counts.right + counts.wrong + counts.tied)
        why = f"alone, it orders {share:.1%} of the pairs within a query as the label does"
        yield Leak(why, certain=error <= _LEAK_ERROR)
    missing = np.isnan(cells)
    if _decided_by_label(missing, sample):
        yield Leak("the label decides whether it is missing", certain=True)
    elif counts.missing:
        gaps = agreement(missing.astype(np.float64), sample.pairs)
        lopsided = gaps.wrong <= _LEAK_ERROR * gaps.right and gaps.value >= 0.65
        if lopsided and sample.pairs.evidence >= 3 * _FEWEST_ROWS:
            yield Leak("it is missing only at one end of the labels", certain=False)
    # A flag for "grade 3 or more", or a dwell time, ties many pairs and is a leak all the same.
    for extreme in (np.fmin.reduce(cells), np.fmax.reduce(cells)):
        if _decided_by_label(cells == extreme, sample):
            yield Leak("one of its values occurs exactly where certain labels do", certain=True)


def _decided_by_label(flag: Mask, sample: _Sample) -> bool:
    raised = int(np.count_nonzero(flag))
    scarcer = min(raised, len(flag) - raised)
    if scarcer < _FEWEST_ROWS:
        return False
    by_band = np.bincount(2 * sample.bands + flag, minlength=2 * _LABEL_BANDS).reshape(-1, 2)
    return bool(by_band.min(axis=1).sum() <= _LEAK_ERROR * scarcer)


def _row_order_leak(
    first: Floats, second: Floats, counts: Agreement, sample: _Sample
) -> Leak | None:
    """Judge a column by its steps from a row (`first`) to the next of its query (`second`)."""
    up, down = np.count_nonzero(second > first), np.count_nonzero(second < first)
    if max(up, down) < _FEWEST_ROWS or min(up, down) > _LEAK_ERROR * max(up, down):
        return None
    # A score by which each query was sorted also steps one way, but is no counter: it has
    # fractions, and starts afresh with each query.
    is_whole = np.array_equal(first, np.round(first))
    runs_on = np.all(first[1:] >= first[:-1]) or np.all(first[1:] <= first[:-1])
    is_counter = bool(max(up, down) >= 0.99 * len(first) and (is_whole or runs_on))
    # Times are too coarse in float32 to tell every row apart, so ties are not held against them.
    never_wrong = counts.wrong <= _LEAK_ERROR * counts.right and counts.value >= 0.75
    if sample.sorted_by_label and never_wrong:
        certain = is_counter or sample.pairs.evidence >= 2 * _FEWEST_ROWS
        return Leak("it follows the order of the rows, which are sorted by label", certain)
    if is_counter:
        return Leak("it follows the order of the rows, like a counter or a position", False)
    return None
