"""The signs that one column gives the label away."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rankloop.core.arrays import Floats, Ints, Mask
from rankloop.ranking.auditing.pairs import Agreement, Pairs, agreement

# The share of pairs that a column may get wrong and still be a leak, or a suspect. The best
# features of the public benchmarks get a fifth or more wrong.
LEAK_ERROR, SUSPECT_ERROR = 0.01, 0.06
LABEL_BANDS = 32
# Two people who judge the same results agree far less than this, so no honest feature does.
_COPY_KAPPA = 0.8
_FEWEST_ROWS_FOR_A_COPY = 10
_FEWEST_ROWS = 30
_ROWS_PER_GROUP = 5
_MOST_BINS, _ROWS_PER_BIN = 512, 10


@dataclass(frozen=True)
class Leak:
    why: str
    certain: bool


@dataclass(frozen=True)
class Judged:
    """The rows on which columns are tried."""

    pairs: Pairs
    labels: Floats
    bands: Ints
    """Each row's label as a small number. Labels with many values share bands."""
    sorted_by_label: bool


def groups_of(cells: Floats, is_text: bool, judged: Judged) -> Ints | None:
    """Rows of like value, numbered from 0. None for text so varied that it would fit any label."""
    _, group, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    evidence = judged.pairs.evidence
    if is_text:
        return group if len(sizes) * _ROWS_PER_GROUP <= evidence else None
    bins = int(np.clip(evidence // _ROWS_PER_BIN, 1, _MOST_BINS))
    if len(sizes) <= min(bins, LABEL_BANDS):
        return group
    middles = np.cumsum(sizes) - sizes / 2
    return (middles * bins / len(cells)).astype(np.int64)[group]


def mean_labels(groups: Ints, judged: Judged) -> Floats:
    """A column as a score, whatever the order of its values."""
    return (np.bincount(groups, judged.labels) / np.maximum(np.bincount(groups), 1))[groups]


def error_of(counts: Agreement, pairs: Pairs) -> float:
    """The share of complete pairs out of order, plus a margin that shrinks with the evidence."""
    complete = counts.right + counts.wrong + counts.tied
    if not complete:
        return 1.0
    evidence = pairs.evidence * complete / len(pairs.better)
    return (counts.wrong + counts.tied / 2) / complete + 0.5 / evidence


def copy_signs(cells: Floats, groups: Ints, judged: Judged) -> Iterator[Leak]:
    """The label itself, perhaps under other names and with some rows changed."""
    is_copy = np.array_equal(cells, judged.labels.astype(np.float32))
    if is_copy and judged.pairs.evidence >= _FEWEST_ROWS_FOR_A_COPY:
        yield Leak("it is a copy of the label", certain=True)
    if groups.max() >= LABEL_BANDS or judged.pairs.evidence < 2 * _FEWEST_ROWS:
        return
    counts = np.bincount(groups * LABEL_BANDS + judged.bands, minlength=LABEL_BANDS**2)
    both = counts.reshape(LABEL_BANDS, LABEL_BANDS) / len(groups)
    if np.count_nonzero(both.any(axis=1)) > np.count_nonzero(both.any(axis=0)) + 1:
        return  # More values than the label and a blank: a measurement, not a renaming.
    matches = both.max(axis=1).sum()
    by_chance = both.sum(axis=1) @ both.sum(axis=0)[both.argmax(axis=1)]
    # Labels that differ mainly between queries can be told by a column that orders nothing.
    orders = agreement(mean_labels(groups, judged), judged.pairs).value >= _COPY_KAPPA
    if orders and matches - by_chance >= _COPY_KAPPA * (1 - by_chance):
        yield Leak(f"its value tells the exact label in {matches:.1%} of the rows", certain=True)


def order_signs(counts: Agreement, judged: Judged, how: str) -> Iterator[Leak]:
    error = error_of(counts, judged.pairs)
    share = (counts.right + counts.tied / 2) / max(counts.right + counts.wrong + counts.tied, 1)
    # A good feature of a small table can look a standard error better than it is.
    if error + np.sqrt((1 - share) / judged.pairs.evidence) <= SUSPECT_ERROR:
        why = f"{how}, it orders {share:.1%} of the pairs within a query as the label does"
        yield Leak(why, certain=error <= LEAK_ERROR)


def flag_signs(cells: Floats, judged: Judged) -> Iterator[Leak]:
    """A flag for "grade 3 or more", or a dwell time, ties many pairs and leaks all the same."""
    missing = np.isnan(cells)
    if _decided_by_label(missing, judged):
        yield Leak("the label decides whether it is missing", certain=True)
    for extreme in (np.fmin.reduce(cells), np.fmax.reduce(cells)):
        if _decided_by_label(cells == extreme, judged):
            yield Leak("one of its values occurs exactly where certain labels do", certain=True)
    for flag, why in (
        (~missing & (cells != 0), "it is filled in"),
        (~missing, "it is filled in"),
        (missing, "it is missing"),
    ):
        if (share := _share_of_better_rows(flag, judged)) >= 0.25:
            why += f" on {share:.0%} of the rows above the lowest label, and hardly ever on others"
            yield Leak(why, certain=share >= 0.75)


def _decided_by_label(flag: Mask, judged: Judged) -> bool:
    raised = int(np.count_nonzero(flag))
    scarcer = min(raised, len(flag) - raised)
    if scarcer < _FEWEST_ROWS:
        return False
    by_band = np.bincount(2 * judged.bands + flag, minlength=2 * LABEL_BANDS).reshape(-1, 2)
    is_decided = by_band.min(axis=1).sum() <= LEAK_ERROR * scarcer
    return bool(is_decided and np.any(flag[judged.pairs.better] != flag[judged.pairs.worse]))


def _share_of_better_rows(flag: Mask, judged: Judged) -> float:
    """How many rows above the lowest label have a flag that the lowest all but never has."""
    is_lowest = judged.bands == 0
    lowest, raised = np.count_nonzero(is_lowest), np.count_nonzero(flag & ~is_lowest)
    if min(lowest, raised) < 2 * _FEWEST_ROWS:
        return 0.0
    share = raised / (len(flag) - lowest)
    is_one_sided = np.count_nonzero(flag & is_lowest) <= LEAK_ERROR * share * lowest
    orders = is_one_sided and agreement(flag.astype(np.float64), judged.pairs).value >= 0.6
    return float(share) if orders else 0.0


def row_order_signs(
    first: Floats, second: Floats, counts: Agreement, judged: Judged
) -> Iterator[Leak]:
    """Judge a column by its steps from a row (`first`) to the next of its query (`second`)."""
    up, down = np.count_nonzero(second > first), np.count_nonzero(second < first)
    if max(up, down) < _FEWEST_ROWS or min(up, down) > LEAK_ERROR * max(up, down):
        return
    # A score by which each query was sorted also steps one way, but is no counter: it has
    # fractions, and starts afresh with each query.
    is_whole = np.array_equal(first, np.round(first))
    runs_on = np.all(first[1:] >= first[:-1]) or np.all(first[1:] <= first[:-1])
    is_counter = bool(max(up, down) >= 0.99 * len(first) and (is_whole or runs_on))
    # Times are too coarse in float32 to tell every row apart, so ties are not held against them.
    never_wrong = counts.wrong <= LEAK_ERROR * counts.right and counts.value >= 0.75
    if judged.sorted_by_label and never_wrong:
        certain = is_counter or judged.pairs.evidence >= 2 * _FEWEST_ROWS
        yield Leak("it follows the order of the rows, which are sorted by label", certain)
    elif is_counter:
        yield Leak("it follows the order of the rows, like a counter or a position", False)
