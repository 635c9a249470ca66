"""A forest's nodes rearranged for the kernels. It is derived at load, and never stored."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rankloop.core.arrays import Floats, Ints
from rankloop.ranking.forest.nodes import Cuts, Nodes

# A byte holds the bins 0 to 254, and 255 for a missing value that goes right.
CUTS_PER_TABLE = 254
MOST_LEAVES = 256

NODE = np.dtype([("feature", "i4"), ("link", "u4"), ("cut", "f4"), ("flags", "u4")], align=True)
"""`link` is a split's right child or a leaf's place in `values`; `cut` is the first cut."""
MISSING_RIGHT, MORE_CUTS = 1, 2

STEP = np.dtype([("row", "u4"), ("bin", "i1"), ("source", "u1"), ("target", "u1")], align=True)
"""Candidates that stand on leaf `source`, and whose bin in `row` is over `bin`, go to `target`."""


class Layout(NamedTuple):
    nodes: NDArray[np.void]
    cut_offsets: Ints
    cuts: Cuts
    values: Floats
    roots: Ints
    first_leaves: Ints
    """For each tree and one past the last, where its values start."""
    first_steps: Ints
    steps: NDArray[np.void]
    tables: Cuts
    """A row of rising cuts per table, padded with infinity. A feature has as many as it needs."""
    table_features: Ints
    table_sizes: Ints


def lay_out(nodes: Nodes) -> Layout:
    owner = nodes.cut_owners
    features, cuts, of_cut = _distinct(nodes.feature[owner], nodes.cuts)
    place = (np.arange(len(features)) - np.searchsorted(features, features)) % CUTS_PER_TABLE
    table = np.cumsum(place == 0) - 1
    tables = np.full((np.count_nonzero(place == 0), 256), np.inf, np.float32)
    tables[table, place] = cuts
    return Layout(
        nodes=_records(nodes),
        cut_offsets=nodes.cut_offsets,
        cuts=nodes.cuts,
        values=nodes.values,
        roots=nodes.tree_offsets[:-1],
        first_leaves=nodes.leaf_offsets[nodes.tree_offsets],
        first_steps=nodes.cut_offsets[nodes.tree_offsets],
        steps=_steps(nodes, owner, table[of_cut], place[of_cut]),
        tables=tables,
        table_features=features[place == 0],
        table_sizes=np.bincount(table),
    )


def _distinct(features: NDArray[np.int32], cuts: Cuts) -> tuple[Ints, Cuts, Ints]:
    """The distinct pairs of feature and cut in rising order, and each given pair's place there."""
    levels, level = np.unique(cuts, return_inverse=True)
    pairs, of_cut = np.unique(features.astype(np.int64) << 32 | level, return_inverse=True)
    return pairs >> 32, levels[pairs & 0xFFFFFFFF], of_cut


def _records(nodes: Nodes) -> NDArray[np.void]:
    records = np.zeros(len(nodes.feature), NODE)
    records["feature"] = nodes.feature
    records["link"] = np.where(nodes.is_leaf, nodes.leaf_offsets[:-1], nodes.right)
    records["cut"][~nodes.is_leaf] = nodes.cuts[nodes.cut_offsets[:-1][~nodes.is_leaf]]
    records["flags"] = MISSING_RIGHT * nodes.missing_right + MORE_CUTS * (nodes.cut_counts > 1)
    return records


def _steps(nodes: Nodes, owner: Ints, table: Ints, place: Ints) -> NDArray[np.void]:
    """A step per cut.

    A candidate stands on the leftmost leaf of the node that it has reached, so going left needs
    no move. A split's first cut moves it to the right child, a second cut back again, and so on.
    """
    roots = np.repeat(nodes.tree_offsets[:-1], np.diff(nodes.tree_offsets))
    first_leaf = nodes.leaf_offsets[roots[owner]]
    left = nodes.leaf_offsets[owner] - first_leaf
    right = nodes.leaf_offsets[nodes.right[owner]] - first_leaf
    nth = np.arange(len(owner)) - nodes.cut_offsets[owner]
    steps = np.zeros(len(owner), STEP)
    # Each table fills two rows of bins: NaN is lowest in the first, and highest in the second.
    steps["row"] = 2 * table + (nodes.missing_right[owner] & (nth == 0))
    steps["bin"] = place - 128
    steps["source"] = np.where(nth % 2, right, left)
    steps["target"] = np.where(nth % 2, left, right)
    return steps
