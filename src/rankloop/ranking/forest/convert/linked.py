"""Trees as the libraries hold them, with links between nodes, and how they become Nodes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from rankloop.core.arrays import Floats, Ints, Mask
from rankloop.core.errors import InputError
from rankloop.ranking.forest.nodes import LEAF, Cuts, Nodes


@dataclass(frozen=True)
class Linked:
    """The nodes of all trees in any order. Nodes that no root leads to are dropped."""

    roots: Ints
    feature: Ints
    """LEAF for a leaf."""
    left: Ints
    right: Ints
    cut: Cuts
    missing_right: Mask
    value: Floats
    cut_lists: Mapping[int, Cuts] = field(default_factory=dict)
    """For the splits that need more than one cut, all of their cuts."""

    def to_nodes(self) -> Nodes:
        order = self._preorder()
        is_leaf = self.feature[order] == LEAF
        counts = np.ones(len(self.feature), np.int32)
        counts[list(self.cut_lists)] = [len(cuts) for cuts in self.cut_lists.values()]
        cut_counts = np.where(is_leaf, 0, counts[order])
        cuts = np.repeat(self.cut[order], cut_counts)
        ends = np.cumsum(cut_counts)
        for place in np.flatnonzero(np.isin(order, list(self.cut_lists))):
            cuts[ends[place] - cut_counts[place] : ends[place]] = self.cut_lists[order[place]]
        values = self.value[order[is_leaf]]
        if not np.isfinite(values).all():
            raise InputError("Training diverged: a tree's value is not finite. Check each --param.")
        return Nodes(
            feature=self.feature[order].astype(np.int32),
            missing_right=self.missing_right[order] & ~is_leaf,
            cut_counts=cut_counts,
            cuts=cuts,
            values=values,
        )

    def _preorder(self) -> Ints:
        """The nodes in the order of Nodes, found a level at a time across all the trees."""
        levels, level = [], self.roots
        while len(splits := level[self.feature[level] != LEAF]):
            levels.append(splits)
            level = np.concatenate((self.left[splits], self.right[splits]))
        size = np.ones(len(self.feature), np.int64)
        for splits in reversed(levels):
            size[splits] += size[self.left[splits]] + size[self.right[splits]]
        place = np.full(len(self.feature), -1)
        place[self.roots] = np.cumsum(size[self.roots]) - size[self.roots]
        for splits in levels:
            place[self.left[splits]] = place[splits] + 1
            place[self.right[splits]] = place[splits] + 1 + size[self.left[splits]]
        return np.argsort(place)[np.count_nonzero(place < 0) :]


def starts_of(sizes: ArrayLike) -> Ints:
    sizes = np.asarray(sizes, np.int64)
    return np.cumsum(sizes) - sizes


def just_below(values: ArrayLike) -> Cuts:
    """The cut that tests `x < value`."""
    return np.nextafter(np.asarray(values, np.float32), np.float32(-np.inf))


def rounded_down(thresholds: Floats) -> Cuts:
    """The cut that tests `x <= threshold` for any float32 `x`."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        return np.where(nearest > thresholds, just_below(nearest), nearest)


def category_cuts(codes: Iterable[int]) -> Cuts:
    """The cuts that send these codes right, and all others left."""
    members = set(codes)
    edges = members ^ {code + 1 for code in members}
    return just_below(sorted(edges)) if edges else np.full(1, np.inf, np.float32)


def unsupported(what: str) -> InputError:
    return InputError(
        f"rankloop scores sums of trees with one number in each leaf, and cannot score {what}. "
        "Train without the --param that asks for it."
    )
