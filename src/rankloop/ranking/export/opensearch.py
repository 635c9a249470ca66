"""The `_createmodel` request of the OpenSearch and Elasticsearch learning-to-rank plugins.

The rules are those of the plugins' `XGBoostJsonParser` and `NaiveAdditiveDecisionTree`: a split
takes its first child on `x < split_condition`, and everything is float32.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from math import ceil, isnan, log2
from typing import Any

import numpy as np

from rankloop.core.arrays import Block, Floats
from rankloop.core.errors import quoted
from rankloop.core.schema import Schema
from rankloop.ranking.export.plain_trees import Split, Tree, plain_trees
from rankloop.ranking.export.result import Draft
from rankloop.ranking.export.splits import cuts_by_column, missing_differs_from_zero
from rankloop.ranking.forest import Forest

LARGEST = np.finfo(np.float32).max


def write(forest: Forest, schema: Schema, name: str) -> Draft:
    # Lucene refuses a negative score. The constant comes last, where it costs one rounding.
    shortfall = -_lowest_sum(forest) - forest.bias
    offset = 2.0 ** ceil(log2(shortfall)) if shortfall > 0 else 0.0
    trees = [*plain_trees(forest, schema), forest.bias + offset]
    definition = [_node(tree, schema.names, count(), 0) for tree in trees]
    model = {
        "type": "model/xgboost+json",
        "definition": json.dumps(definition, separators=(",", ":"), ensure_ascii=False),
    }
    warnings = [_missing_warning(missing_differs_from_zero(forest, schema))]
    columns = cuts_by_column(forest.nodes)
    if endless := [schema.names[c] for c, cuts in columns.items() if cuts[-1] == np.inf]:
        warnings.append(f"An infinite value of {quoted(endless)} would not score as in the model.")
    return Draft(
        json.dumps({"model": {"name": name, "model": model}}).encode(),
        usage="POST it to _ltr/_featureset/SET/_createmodel, where SET has a feature named after "
        f"each of the model's: {quoted(schema.names)}.",
        score_offset=offset,
        warnings=tuple(warnings),
    )


def rescore(body: bytes, schema: Schema, rows: Block) -> Floats:
    """The scores that the newest plugin gives."""
    trees = json.loads(
        json.loads(body)["model"]["model"]["definition"],
        parse_float=lambda text: float(np.float32(text)),
    )
    scores = []
    for row in rows.tolist():
        values, leaves = dict(zip(schema.names, row, strict=True)), []
        for node in trees:
            while "leaf" not in node:
                value = values[node["split"]]
                if isnan(value):
                    node = node["children"][node["missing"] != node["yes"]]
                else:
                    node = node["children"][value >= node["split_condition"]]
            leaves.append(node["leaf"])
        scores.append(np.cumsum(leaves, dtype=np.float32)[-1])
    return np.array(scores, np.float64)


def _lowest_sum(forest: Forest) -> float:
    """No row's trees add up to less in float32, since rounding keeps the order of two sums."""
    nodes = forest.nodes
    lowest = np.minimum.reduceat(nodes.values, nodes.leaf_offsets[nodes.tree_offsets[:-1]])
    return float(np.cumsum(np.append(0, lowest), dtype=np.float32)[-1])


def _node(tree: Tree, names: Sequence[str], ids: Iterator[int], depth: int) -> dict[str, Any]:
    node_id = next(ids)
    if not isinstance(tree, Split):
        return {"nodeid": node_id, "leaf": _short(np.float32(tree))}
    yes, no = (_node(child, names, ids, depth + 1) for child in (tree.left, tree.right))
    return {
        "nodeid": node_id,
        "depth": depth,
        "split": names[tree.column],
        # JSON has no infinity, so the largest float is as far as a condition can go.
        "split_condition": _short(np.nextafter(min(np.float32(tree.cut), LARGEST), LARGEST)),
        "yes": yes["nodeid"],
        "no": no["nodeid"],
        "missing": (no if tree.missing_right else yes)["nodeid"],
        "children": [yes, no],
    }


def _short(number: np.float32) -> float:
    """Nine digits name a float32, whether or not the parser goes by way of a float64."""
    return float(f"{number:.9g}")


def _missing_warning(unlike_zero: list[str]) -> str:
    start = (
        "A feature whose query does not match a document is missing, and only the newest plugin "
        "follows the model's branch for that. Earlier 3.x plugins read it as larger than any "
        "value: there, make every feature match every document"
    )
    if not unlike_zero:
        return f"{start}, with 0 for none. OpenSearch 2.19 reads it as 0, as this model does."
    return (
        f"{start}. OpenSearch 2.19 reads it as 0. So neither can score a missing "
        f"{quoted(unlike_zero)} as this model does. A model trained with --missing zero is the "
        "most portable."
    )
