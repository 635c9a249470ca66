"""The examination curve, from items that were shown at more than one position.

An item's clicks at a position are expected to be views × its relevance × the position's
examination. Given its total, they fall on its positions in proportion to views × examination, and
the relevance drops out. So the fit is consistent even if each item is seen only twice.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from rankloop.core.arrays import Floats, Ints, Mask
from rankloop.core.data import rows_of
from rankloop.core.progress import track
from rankloop.online.feedback.bias.curves import Curve, Propensities, Z
from rankloop.online.feedback.log import GROUPS, ClickLog, surfaces_of
from rankloop.ranking.model.hashing import Hashes

_SOUND_ERROR, _COVERED_CLICKS = 0.3, 0.8
"""A curve needs so small a standard error of its logarithm, down to so many of the clicks."""
_LARGEST_ERROR = 0.6
"""It then goes on as far as this."""
_SINGLE_POSITIONS, _CLICKS_A_BAND = 10, 200
_MOST_STEPS, _RIDGE = 60, 1e-6
_NEVER_MOVED = "no clicked item was shown at two positions for the same query and features"
_NO_QUERIES = (
    "its pages have no query (--query) and were not interleaved, so an item that moves may have "
    "moved because it suits the user"
)
_TOO_LITTLE = "items change position too seldom, or are clicked too seldom, to measure it"
_BY_STANDING = (
    "Too few queries recur to follow single items. The curve compares interleaved items that the "
    "rankers put in the same places, and its interval leaves out any difference between those."
)


def measure_propensities(log: ClickLog) -> Propensities:
    with track("Measuring position bias"):
        curves = (_of_surface(log, surface, pages) for surface, pages in surfaces_of(log))
        return Propensities(tuple(curves), "measured")


def _of_surface(log: ClickLog, surface: str, pages: Ints) -> Curve:
    rows = rows_of(log.shown.offsets, pages)
    rows = rows[~log.pinned[rows]]
    groups = log.pages["group"].to_numpy()[log.page_of[rows]]
    positions, clicked = log.positions[rows], log.clicked[rows]
    curve = _curve(positions, clicked, log.likeness[rows], groups)
    if not len(curve.examination) and log.standing[rows].any():
        pooled = _curve(positions, clicked, log.standing[rows], groups)
        curve = replace(pooled, remark=_BY_STANDING) if len(pooled.examination) else curve
    with np.errstate(invalid="ignore"):
        rates = np.bincount(positions, clicked) / np.bincount(positions)
    return replace(curve, surface=surface, searches=len(pages), click_rate=rates)


def _curve(positions: Ints, clicked: Mask, likeness: Hashes, groups: Ints) -> Curve:
    if not likeness.any():
        return _unknown(_NO_QUERIES)
    views, clicks = np.bincount(positions), np.bincount(positions, clicked).astype(np.float64)
    band_of = _bands(views, clicks)
    bands, count = band_of[positions], int(band_of[-1]) + 1
    _, first, items = np.unique(likeness, return_index=True, return_inverse=True)
    has_moved = np.bincount(items, bands != bands[first][items]) > 0
    tells = has_moved & (np.bincount(items, clicked) > 0) & (likeness[first] != 0)
    if not tells.any():
        return _unknown(_NEVER_MOVED)
    rows = tells[items]
    items = (np.cumsum(tells) - 1)[items[rows]]
    logs, influence, errors = _fit(items, bands[rows], clicked[rows], groups[rows], count)

    # Few clicks can agree by chance, so the error that their count implies must be small too.
    spread = np.sqrt((influence**2).sum(axis=0))
    worst = np.maximum.accumulate(np.maximum(errors, spread)[band_of])
    sound, depth = np.searchsorted(worst, [_SOUND_ERROR, _LARGEST_ERROR])
    if not band_of[:sound].any() or clicks[:sound].sum() < _COVERED_CLICKS * clicks.sum():
        return _unknown(_TOO_LITTLE)
    known = band_of[:depth]
    values = np.where(views[:depth] > 0, np.exp(logs[known]), np.nan)
    margin = np.exp(Z * spread[known])
    return Curve(
        surface=None,
        examination=values,
        low=values / margin,
        high=values * margin,
        bands=known,
        influence=influence[:, : known[-1] + 1],
    )


def _unknown(why: str) -> Curve:
    nothing = np.empty(0)
    return Curve(surface=None, examination=nothing, low=nothing, high=nothing, remark=why)


def _bands(views: Ints, clicks: Floats) -> Ints:
    """Deep positions share a value: until they have enough clicks, or are half as deep again."""
    bands, band, start, gathered = np.zeros(len(views), np.int64), -1, 0, 0.0
    for position in range(len(views)):
        width = position - start
        is_full = width >= start // 2 or (gathered >= _CLICKS_A_BAND and width >= start // 20)
        if views[position] and (band < 0 or position <= _SINGLE_POSITIONS or is_full):
            band, start, gathered = band + 1, position, 0.0
        bands[position] = max(band, 0)
        gathered += clicks[position]
    return bands


def _fit(
    items: Ints, bands: Ints, clicked: Mask, groups: Ints, count: int
) -> tuple[Floats, Floats, Floats]:
    """Newton's method. Each band's logarithm, each group's influence on it, and its Poisson error.

    A band that no item links to the top keeps only the ridge, and so gets a huge error.
    """
    shape = (int(items.max()) + 1, count)
    views = sparse.csr_array((np.ones(len(items)), (items, bands)), shape)
    of_items, of_bands = np.bincount(items, clicked), np.bincount(bands, clicked, count)
    rates = (of_bands + 0.5) / (views.sum(axis=0) + 1)
    logs, inverse = np.log(rates / rates[0]), np.zeros((count, count))
    shares, weighted, widths = views.copy(), views.copy(), np.diff(views.indptr)
    for _ in range(_MOST_STEPS):
        looks = views @ np.exp(logs)
        shares.data = views.data * np.exp(logs)[views.indices] / looks.repeat(widths)
        weighted.data = shares.data * of_items.repeat(widths)
        expected = of_items @ shares
        curvature = np.diag(expected) - shares.T @ weighted
        inverse[1:, 1:] = np.linalg.inv(curvature[1:, 1:] + _RIDGE * np.eye(count - 1))
        slope = of_bands - expected - _RIDGE * logs
        step = inverse @ slope
        if step @ slope < 1e-8:
            break
        logs += step / max(np.abs(step).max(), 1)
    surprises = clicked - (of_items / looks)[items] * np.exp(logs)[bands]
    by_band = sparse.csr_array((surprises, (groups, bands)), (GROUPS, count))
    by_item = sparse.csr_array((surprises, (groups, items)), (GROUPS, shape[0]))
    return (
        logs,
        (by_band - by_item @ shares).toarray() @ inverse,
        np.sqrt(np.abs(inverse.diagonal())),
    )
