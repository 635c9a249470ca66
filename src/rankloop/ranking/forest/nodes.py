"""The one form of a forest, which is also what a model folder stores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rankloop.core.arrays import Floats, Ints, Mask

LEAF = -1
Cuts = NDArray[np.float32]

ARRAYS = {
    "feature": np.int32,
    "missing_right": np.bool_,
    "cut_counts": np.int32,
    "cuts": np.float32,
    "values": np.float64,
}


@dataclass(frozen=True, eq=False)
class Nodes:
    """Tree after tree, each written as its root, its left subtree, then its right subtree.

    A split has one or more rising cuts, and sends a value right if an odd number of them lie
    below it. One cut is the usual `x <= cut` test; more cuts mark out a set of categories.

    Links are not stored, since the order of splits and leaves gives them. So any arrays that pass
    the checks here are real trees, without a cycle or a link that leads nowhere.
    """

    feature: NDArray[np.int32]
    """For each node, the column that it tests, or LEAF."""
    missing_right: Mask
    """For each node, whether NaN goes right."""
    cut_counts: NDArray[np.int32]
    """For each node, how many of `cuts` are its own."""
    cuts: Cuts
    values: Floats
    """For each leaf, what it adds to the score."""

    def __post_init__(self) -> None:
        for name, dtype in ARRAYS.items():
            array = getattr(self, name)
            _require(array.dtype == dtype and array.ndim == 1, f"{name} is of the wrong type")
        sizes = {len(self.feature), len(self.missing_right), len(self.cut_counts)}
        _require(len(sizes) == 1, "its arrays differ in length")
        _require(np.all(self.feature >= LEAF), "a split tests a negative column")
        _require(np.all(self._open[:-1] > self._open[-1]), "the last tree is cut short")
        _require(np.all(np.sign(self.cut_counts) == ~self.is_leaf), "a node has the wrong cuts")
        _require(self.cut_offsets[-1] == len(self.cuts), "the cuts do not match the splits")
        rises = np.append(True, self.cuts[1:] > self.cuts[:-1])
        rises[self.cut_offsets[:-1][~self.is_leaf]] = True
        _require(rises.all() and not np.isnan(self.cuts).any(), "a split's cuts do not rise")
        _require(self.leaf_offsets[-1] == len(self.values), "the values do not match the leaves")
        _require(np.isfinite(self.values).all(), "a leaf's value is not finite")

    @cached_property
    def is_leaf(self) -> Mask:
        return self.feature == LEAF

    @cached_property
    def cut_offsets(self) -> Ints:
        """Node `n` owns `cuts[cut_offsets[n]:cut_offsets[n + 1]]`."""
        return _running_total(self.cut_counts)

    @property
    def cut_owners(self) -> Ints:
        """For each cut, its split."""
        return np.repeat(np.arange(len(self.feature)), self.cut_counts)

    @cached_property
    def leaf_offsets(self) -> Ints:
        """For each node, the place in `values` of its leftmost leaf; then the number of leaves."""
        return _running_total(self.is_leaf)

    @cached_property
    def tree_offsets(self) -> Ints:
        """Tree `t` is the nodes `tree_offsets[t]:tree_offsets[t + 1]`."""
        return np.flatnonzero(np.diff(np.minimum.accumulate(self._open), prepend=1))

    @cached_property
    def right(self) -> Ints:
        """For each split, its right child. Its left child is the next node."""
        # A whole subtree closes one branch, so the right child is the next node of equal count.
        order = np.argsort(self._open[:-1], kind="stable")
        right = np.zeros(len(order), np.int64)
        right[order[:-1]] = order[1:]
        return right

    @cached_property
    def _open(self) -> Ints:
        """Before each node, splits seen less leaves seen. A new low marks the end of a tree."""
        return _running_total(np.where(self.is_leaf, -1, 1))


def _running_total(counts: NDArray[np.generic]) -> Ints:
    return np.concatenate(([0], np.cumsum(counts, dtype=np.int64)))


def _require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
