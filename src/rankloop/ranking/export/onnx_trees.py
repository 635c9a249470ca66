"""A forest as ONNX's TreeEnsembleRegressor."""

import numpy as np
from onnx import NodeProto, helper

from rankloop.ranking.forest import Forest


def tree_ensemble(forest: Forest, source: str, target: str) -> NodeProto:
    """The operator that scores the float32 matrix `source` into the one column `target`.

    A split becomes a chain of `x <= cut` tests, one for each of its cuts, whose true branches lead
    to its two children by turns. So a set of categories needs no copy of a subtree.
    """
    nodes = forest.nodes
    lengths = np.maximum(nodes.cut_counts, 1)
    head = np.cumsum(lengths) - lengths
    node = np.repeat(np.arange(len(lengths)), lengths)
    place = np.arange(len(node))
    nth, is_leaf = place - head[node], nodes.is_leaf[node]
    tree = np.searchsorted(nodes.tree_offsets, node, side="right") - 1
    root = head[nodes.tree_offsets[tree]]

    left = head[np.where(is_leaf, node, node + 1)]
    right = head[nodes.right[node]]
    if_true = np.where(nth % 2, right, left)
    if_false = np.where(nth + 1 < lengths[node], place + 1, np.where(nth % 2, left, right))
    thresholds = np.zeros(len(node), np.float32)
    thresholds[~is_leaf] = nodes.cuts
    whole_numbers = {
        "nodes_treeids": tree,
        "nodes_nodeids": place - root,
        "nodes_featureids": np.where(is_leaf, 0, nodes.feature[node]),
        "nodes_truenodeids": np.where(is_leaf, 0, if_true - root),
        "nodes_falsenodeids": np.where(is_leaf, 0, if_false - root),
        "nodes_missing_value_tracks_true": ~is_leaf & (nth == nodes.missing_right[node]),
        "target_treeids": tree[is_leaf],
        "target_nodeids": (place - root)[is_leaf],
        "target_ids": np.zeros(len(nodes.values)),
    }
    return helper.make_node(
        "TreeEnsembleRegressor",
        [source],
        [target],
        domain="ai.onnx.ml",
        n_targets=1,
        base_values=[float(forest.bias)],
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_values=thresholds.tolist(),
        target_weights=nodes.values.tolist(),
        **{name: array.astype(np.int64).tolist() for name, array in whole_numbers.items()},
    )
