"""XGBoost's JSON model. A split goes left on `x < condition` in float32."""

import json
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rankloop.ranking.forest.convert.linked import (
    Linked,
    category_cuts,
    just_below,
    starts_of,
    unsupported,
)
from rankloop.ranking.forest.forest import Forest
from rankloop.ranking.forest.nodes import LEAF


def from_xgboost(booster: Any) -> Forest:
    """The forest of an `xgboost.Booster`: all of its trees, as `Booster.predict` uses them."""
    learner = json.loads(booster.save_raw("json"))["learner"]
    shape, ensemble = learner["learner_model_param"], learner["gradient_booster"]
    if ensemble["name"] == "gblinear":
        raise unsupported("XGBoost's gblinear")
    if int(shape["num_class"]) > 1 or int(shape["num_target"]) > 1:
        raise unsupported("a model of several classes or targets")
    trees = ensemble.get("gbtree", ensemble)["model"]["trees"]

    def joined(name: str, dtype: DTypeLike) -> NDArray[Any]:
        return np.fromiter(chain.from_iterable(tree[name] for tree in trees), dtype)

    sizes = np.array([len(tree["left_children"]) for tree in trees], np.int64)
    roots = starts_of(sizes)
    left, condition = joined("left_children", np.int64), joined("split_conditions", np.float32)
    weights = np.array(ensemble.get("weight_drop", np.ones(len(trees))))
    linked = Linked(
        roots=roots,
        feature=np.where(left < 0, LEAF, joined("split_indices", np.int64)),
        left=left + np.repeat(roots, sizes),
        right=joined("right_children", np.int64) + np.repeat(roots, sizes),
        cut=just_below(condition),
        missing_right=~joined("default_left", np.bool_),
        value=condition * np.repeat(weights, sizes),
        cut_lists={
            root + node: category_cuts(tree["categories"][start : start + size])
            for root, tree in zip(roots, trees, strict=True)
            for node, start, size in zip(
                tree["categories_nodes"],
                tree["categories_segments"],
                tree["categories_sizes"],
                strict=True,
            )
        },
    )
    nodes = linked.to_nodes()
    # The stored base score is before the objective's link function, so measure it on one row.
    blank = np.full((1, int(shape["num_feature"])), np.nan, np.float32)
    margin = booster.inplace_predict(blank, predict_type="margin", validate_features=False)
    return Forest(nodes, float(margin.item() - Forest(nodes).score(blank)[0]))
