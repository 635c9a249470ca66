"""Questions about a forest's splits, and a rewrite of them that changes no score."""

from dataclasses import replace

import numpy as np

from rankloop.core.arrays import Mask
from rankloop.core.schema import Schema
from rankloop.ranking.forest import Forest
from rankloop.ranking.forest.nodes import Cuts, Nodes
from rankloop.ranking.model import Preprocessing


def cuts_by_column(nodes: Nodes) -> dict[int, Cuts]:
    """For each column that is split on, its distinct cuts in rising order."""
    columns = nodes.feature[nodes.cut_owners]
    return {int(column): np.unique(nodes.cuts[columns == column]) for column in np.unique(columns)}


def self_contained(forest: Forest, steps: Preprocessing) -> Forest:
    """The forest that needs no step before it to turn missing numbers into 0.

    Its text features are cut at 0.5, 1.5 and so on, which any engine can hold.
    """
    nodes, text_columns = forest.nodes, np.array(steps.text_columns, np.int64)
    if steps.projection:
        text_columns = steps.projection.weights.shape[1] + np.arange(len(text_columns))
    is_text = np.isin(nodes.feature, text_columns)
    cuts = np.where(is_text[nodes.cut_owners], np.floor(nodes.cuts) + np.float32(0.5), nodes.cuts)
    as_zero = steps.missing_zero & ~is_text
    missing_right = np.where(as_zero, _zero_goes_right(nodes), nodes.missing_right)
    return replace(forest, nodes=replace(nodes, cuts=cuts, missing_right=missing_right))


def missing_differs_from_zero(forest: Forest, schema: Schema) -> list[str]:
    """The features that would score wrongly in an engine that reads a missing value as 0."""
    nodes = forest.nodes
    differs = ~nodes.is_leaf & (nodes.missing_right != _zero_goes_right(nodes))
    return [schema.names[column] for column in np.unique(nodes.feature[differs])]


def _zero_goes_right(nodes: Nodes) -> Mask:
    below = np.bincount(nodes.cut_owners[nodes.cuts < 0], minlength=len(nodes.feature))
    return below % 2 == 1
