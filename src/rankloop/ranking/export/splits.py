"""Questions about a forest's splits, and rewrites of them that change no score."""

from dataclasses import replace

import numpy as np

from rankloop.core.arrays import Ints, Mask
from rankloop.core.schema import Schema
from rankloop.ranking.forest import Forest
from rankloop.ranking.forest.nodes import Cuts, Nodes


def cut_owners(nodes: Nodes) -> Ints:
    """For each cut, its split."""
    return np.repeat(np.arange(len(nodes.feature)), nodes.cut_counts)


def cuts_by_column(nodes: Nodes) -> dict[int, Cuts]:
    """For each column that is split on, its distinct cuts in rising order."""
    columns = nodes.feature[cut_owners(nodes)]
    return {int(column): np.unique(nodes.cuts[columns == column]) for column in np.unique(columns)}


def missing_as_zero(forest: Forest, columns: Ints) -> Forest:
    """The forest that sends a missing value in these columns wherever it sends 0."""
    nodes = forest.nodes
    chosen = np.isin(nodes.feature, columns)
    missing_right = np.where(chosen, _zero_goes_right(nodes), nodes.missing_right)
    return replace(forest, nodes=replace(nodes, missing_right=missing_right))


def missing_differs_from_zero(forest: Forest, schema: Schema) -> list[str]:
    """The features that would score wrongly in an engine that reads a missing value as 0."""
    nodes = forest.nodes
    differs = ~nodes.is_leaf & (nodes.missing_right != _zero_goes_right(nodes))
    return [schema.names[column] for column in np.unique(nodes.feature[differs])]


def halfway_between_codes(forest: Forest, schema: Schema) -> Forest:
    """The forest with its text features cut at 0.5, 1.5 and so on, which any engine can hold."""
    nodes = forest.nodes
    is_text = np.isin(nodes.feature[cut_owners(nodes)], list(schema.category_counts))
    cuts = np.where(is_text, np.floor(nodes.cuts) + np.float32(0.5), nodes.cuts)
    return replace(forest, nodes=replace(nodes, cuts=cuts))


def _zero_goes_right(nodes: Nodes) -> Mask:
    below = np.bincount(cut_owners(nodes)[nodes.cuts < 0], minlength=len(nodes.feature))
    return below % 2 == 1
