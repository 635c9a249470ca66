"""scikit-learn's averaged trees. A split goes left on `x <= threshold` in float64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankloop.ranking.forest.convert.linked import Linked, rounded_down, starts_of, unsupported
from rankloop.ranking.forest.forest import Forest
from rankloop.ranking.forest.nodes import LEAF


def from_sklearn(ensemble: Any) -> Forest:
    """The forest of a fitted `RandomForestRegressor` or `ExtraTreesRegressor`."""
    trees = [estimator.tree_ for estimator in ensemble.estimators_]
    if trees[0].value.shape[1:] != (1, 1):
        raise unsupported("a model of several classes or targets")

    def joined(name: str) -> NDArray[Any]:
        return np.concatenate([getattr(tree, name) for tree in trees])

    sizes = [tree.node_count for tree in trees]
    roots, left = starts_of(sizes), joined("children_left")
    linked = Linked(
        roots=roots,
        feature=np.where(left < 0, LEAF, joined("feature")),
        left=left + np.repeat(roots, sizes),
        right=joined("children_right") + np.repeat(roots, sizes),
        cut=rounded_down(joined("threshold")),
        missing_right=joined("missing_go_to_left") == 0,
        value=joined("value").ravel() / len(trees),
    )
    return Forest(linked.to_nodes())
