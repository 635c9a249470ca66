"""CatBoost's JSON model. A split goes right on `x > border` in float32."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rankloop.core.arrays import Floats, Ints
from rankloop.ranking.forest.convert.linked import Linked, category_cuts, starts_of, unsupported
from rankloop.ranking.forest.forest import Forest
from rankloop.ranking.forest.nodes import LEAF

Json = dict[str, Any]


class _Tree(NamedTuple):
    """For each node: its column in the learner (or LEAF), border, children and value."""

    column: Ints
    border: Floats
    left: Ints
    right: Ints
    value: Floats


def from_catboost(model: Any, sources: Sequence[tuple[int, int | None]] | None = None) -> Forest:
    """The forest of a CatBoost model that was fitted on numbers only.

    `sources` says what each of the learner's columns holds: `(feature, None)` for a feature's own
    value, or `(feature, code)` for 1 where the feature is that category and 0 elsewhere, NaN
    included. Without it, the columns are the features.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json")
        stored = json.loads(path.read_bytes())
    scale, biases = stored["scale_and_bias"]
    if len(biases) > 1:
        raise unsupported("a model of several classes or targets")
    if any(found for kind, found in stored["features_info"].items() if kind != "float_features"):
        raise unsupported("CatBoost's own categorical, text or embedding features")
    columns = stored["features_info"]["float_features"]
    sources = sources or [(column, None) for column in range(len(columns))]
    trees = [
        *map(_oblivious, stored.get("oblivious_trees", [])),
        *map(_nested, stored.get("trees", [])),
    ]

    sizes = [len(tree.column) for tree in trees]
    roots = starts_of(sizes)
    column, border, left, right, value = map(np.concatenate, zip(*trees, strict=True))
    # The last place in each of these stands for LEAF.
    features = np.array([*(feature for feature, _ in sources), LEAF])
    is_indicator = np.array([*(code is not None for _, code in sources), False])
    nan_is_high = np.array([*(c["nan_value_treatment"] == "AsTrue" for c in columns), False])
    cuts_of = {c: category_cuts([code]) for c, (_, code) in enumerate(sources) if code is not None}
    linked = Linked(
        roots=roots,
        feature=features[column],
        left=left + np.repeat(roots, sizes),
        right=right + np.repeat(roots, sizes),
        cut=border.astype(np.float32),
        missing_right=(nan_is_high & ~is_indicator)[column],
        value=value * scale,
        cut_lists={int(n): cuts_of[column[n]] for n in np.flatnonzero(is_indicator[column])},
    )
    return Forest(linked.to_nodes(), float(sum(biases)))


def _oblivious(tree: Json) -> _Tree:
    """A tree with one split per level. The first split is the lowest bit of a leaf's number."""
    splits = (tree["splits"] or [])[::-1]
    widths = 2 ** np.arange(len(splits) + 1)
    node = np.arange(widths.sum())
    return _Tree(
        column=np.repeat([*(split["float_feature_index"] for split in splits), LEAF], widths),
        border=np.repeat([*(split["border"] for split in splits), 0.0], widths),
        left=2 * node + 1,
        right=2 * node + 2,
        value=np.concatenate((np.zeros(widths[-1] - 1), tree["leaf_values"])),
    )


def _nested(root: Json) -> _Tree:
    """A tree of the Depthwise or Lossguide policy."""
    queue, rows = [root], []
    for node in queue:
        if split := node.get("split"):
            rows.append(
                (split["float_feature_index"], split["border"], len(queue), len(queue) + 1, 0.0)
            )
            queue += [node["left"], node["right"]]
        else:
            rows.append((LEAF, 0.0, 0, 0, node["value"]))
    return _Tree(*map(np.array, zip(*rows, strict=True)))
