"""Draft an export, score it as its target would, and only then write it."""

from pathlib import Path

import numpy as np

from rankloop.core.arrays import Block, Floats
from rankloop.core.errors import InputError, choose
from rankloop.core.files import PathLike, atomic_file
from rankloop.core.progress import track
from rankloop.ranking.export import onnx_graph, opensearch, solr
from rankloop.ranking.export.result import Draft, Export
from rankloop.ranking.export.splits import self_contained
from rankloop.ranking.forest import Forest
from rankloop.ranking.model import Model

RESCORERS = {"opensearch": opensearch.rescore, "solr": solr.rescore, "onnx": onnx_graph.rescore}
# As a share of the largest score: ample for thousands of float32 additions.
TOLERANCE = 1e-4


def export_model(
    model: Model, format: str, out: PathLike, name: str | None = None, store: str | None = None
) -> Export:
    rescore = choose(RESCORERS, format, "export format")
    if store is not None and format != "solr":
        raise InputError(f"--store names a feature store in Solr. Leave it out for {format}.")
    name = name or Path(out).stem or "model"
    with track(f"Writing for {format}"):
        draft = _draft(model, format, name, store)
    with track("Checking the scores"):
        rows = _with_gaps(model.probes)
        scores = rescore(draft.body, model.schema, rows)
        difference = _checked_difference(scores, model.score_block(rows), draft, format)
    with atomic_file(out) as file:
        file.write_bytes(draft.body)
    return Export(
        out=str(out),
        format=format,
        name=name,
        size=len(draft.body),
        features=model.schema.names,
        categories={
            feature: {value: code for code, value in enumerate(values)}
            for feature, values in model.schema.categories.items()
        },
        score_offset=draft.score_offset,
        checked_rows=len(rows),
        largest_difference=difference,
        usage=draft.usage,
        warnings=draft.warnings,
    )


def _draft(model: Model, format: str, name: str, store: str | None) -> Draft:
    if format == "onnx":
        return onnx_graph.write(model, name)
    if not isinstance(model.scorer, Forest) or model.preprocessing.projection:
        raise _inexpressible(model, format)
    forest = self_contained(model.scorer, model.preprocessing)
    if format == "solr":
        return solr.write(forest, model.schema, name, store or solr.DEFAULT_STORE)
    return opensearch.write(forest, model.schema, name)


def _inexpressible(model: Model, format: str) -> InputError:
    causes, remedies = [], []
    if not isinstance(model.scorer, Forest):
        causes.append("clip a linear model's features to the range that it was trained on")
        remedies.append("with --ranker auto")
    if model.preprocessing.projection:
        causes.append("compute principal components")
        remedies.append("without --reduce")
    return InputError(
        f"The {format} format cannot {' or '.join(causes)}. Train {' and '.join(remedies)}, or "
        "export this model to onnx."
    )


def _with_gaps(probes: Block) -> Block:
    """The probes, then again with zeros and missing values, on which the targets differ most."""
    # A search engine's features are finite.
    probes = np.clip(probes, -1e38, 1e38)
    lot = np.random.default_rng(0).integers(4, size=probes.shape)
    return np.vstack((probes, np.select([lot == 0, lot == 1], [0, np.nan], probes)), dtype="f4")


def _checked_difference(scores: Floats, expected: Floats, draft: Draft, format: str) -> float:
    difference = float(np.abs(scores - draft.score_offset - expected).max())
    rounding = float(np.finfo(np.float32).eps) * 2 * draft.score_offset
    if not difference <= TOLERANCE * np.abs(expected).max() + rounding:
        raise InputError(
            f"By the rules of {format}, a probe row's score would be off by {difference:.2g}, so "
            "nothing was written. Train with --missing zero, which gives the most portable model, "
            "or choose another format."
        )
    return difference
