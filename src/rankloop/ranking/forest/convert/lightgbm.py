"""LightGBM's text format. The rules are those of `Tree::Decision` in its `tree.h`."""

from typing import Any

import numpy as np

from rankloop.core.arrays import Floats
from rankloop.ranking.forest.convert.linked import (
    Linked,
    category_cuts,
    just_below,
    rounded_down,
    starts_of,
    unsupported,
)
from rankloop.ranking.forest.forest import Forest
from rankloop.ranking.forest.nodes import LEAF, Cuts

# LightGBM reads every value from -1e-35 to 1e-35 as 0. These two cuts enclose that band.
ABOVE_ZERO = np.float32(1e-35)
BELOW_ZERO = just_below(-ABOVE_ZERO)
IS_CATEGORICAL, DEFAULT_LEFT = 1, 2
MISSING_NONE, MISSING_ZERO = 0, 1


def from_lightgbm(booster: Any) -> Forest:
    """The forest of a `lightgbm.Booster`, up to its best iteration if it stopped early."""
    head, *texts = booster.model_to_string().partition("\nend of trees")[0].split("\nTree=")
    trees = [_fields(text) for text in texts]
    if _fields(head)["num_tree_per_iteration"] != "1":
        raise unsupported("a model of several classes")
    if any(tree.get("is_linear") == "1" for tree in trees):
        raise unsupported("LightGBM's linear_tree")

    def numbers(name: str) -> Floats:
        return np.array(" ".join(tree[name] for tree in trees).split(), np.float64)

    # All the splits come first, then all the leaves.
    leaf_counts = numbers("num_leaves").astype(np.int64)
    split_counts = leaf_counts - 1
    first_splits = starts_of(split_counts)
    first_leaves = starts_of(leaf_counts) + split_counts.sum()
    tree_of = np.repeat(np.arange(len(trees)), split_counts)
    left, right = (
        np.where(child < 0, first_leaves[tree_of] + ~child, first_splits[tree_of] + child)
        for child in (numbers(name).astype(np.int64) for name in ("left_child", "right_child"))
    )

    threshold, decision = numbers("threshold"), numbers("decision_type").astype(np.int64)
    is_categorical, missing = decision & IS_CATEGORICAL != 0, decision >> 2 & 3
    cut = rounded_down(threshold)
    in_band = (cut > BELOW_ZERO) & (cut < ABOVE_ZERO)
    cut[in_band] = np.where(threshold[in_band] < 0, BELOW_ZERO, ABOVE_ZERO)
    missing_right = np.where(missing == MISSING_NONE, cut < 0, decision & DEFAULT_LEFT == 0)

    cut_lists = {}
    moves_zero = (missing == MISSING_ZERO) & (missing_right != (cut < 0)) & ~is_categorical
    for split in np.flatnonzero(moves_zero).tolist():
        cut_lists[split] = np.setxor1d([cut[split]], [BELOW_ZERO, ABOVE_ZERO])
    for split in np.flatnonzero(is_categorical).tolist():
        cut_lists[split] = _listed_categories(trees[tree_of[split]], int(threshold[split]))
    # LightGBM sends the listed categories left, and the rest, with NaN, right.
    left, right = np.where(is_categorical, (right, left), (left, right))

    values = numbers("leaf_value")
    if "average_output" in head.splitlines():
        values /= len(trees)
    leaves = (0, len(values))
    linked = Linked(
        roots=np.where(split_counts > 0, first_splits, first_leaves),
        feature=np.pad(numbers("split_feature").astype(np.int64), leaves, constant_values=LEAF),
        left=left,
        right=right,
        cut=np.pad(cut, leaves),
        missing_right=np.pad(missing_right & ~is_categorical, leaves),
        value=np.pad(values, (len(cut), 0)),
        cut_lists=cut_lists,
    )
    return Forest(linked.to_nodes())


def _fields(text: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in text.split("\n") if "=" in line)


def _listed_categories(tree: dict[str, str], nth: int) -> Cuts:
    start, stop = map(int, tree["cat_boundaries"].split()[nth : nth + 2])
    words = np.array(tree["cat_threshold"].split()[start:stop], "<u4")
    bits = np.unpackbits(words.view(np.uint8), bitorder="little")
    return category_cuts(np.flatnonzero(bits).tolist())
