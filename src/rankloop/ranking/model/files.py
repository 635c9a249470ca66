"""A table model's files in its folder. docs/training.md lists them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rankloop.core.arrays import Floats
from rankloop.core.files import PathLike
from rankloop.core.schema import Schema
from rankloop.ranking.forest import Forest
from rankloop.ranking.model.folder import PROBES, Contents, opened, sealed
from rankloop.ranking.model.hashing import KnownQueries
from rankloop.ranking.model.preprocessing import Preprocessing
from rankloop.ranking.rankers.affine import Affine, Linear

if TYPE_CHECKING:
    from rankloop.ranking.model.model import Model

FORMAT, FORMAT_VERSION = "rankloop model", 1
_FOREST, _LINEAR, _PROJECTION = "forest.npz", "linear.npz", "projection.npz"
_QUERIES = "queries.npz"
_OWN_FILES = (_FOREST, _LINEAR, _PROJECTION, PROBES, _QUERIES)


def manifest_of(model: "Model") -> dict[str, Any]:
    projection = model.preprocessing.projection
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "ranker": model.ranker,
        "features": model.features,
        "categories": {name: list(values) for name, values in model.schema.categories.items()},
        "preprocessing": {
            "missing": "zero" if model.preprocessing.missing_zero else "keep",
            "pca_components": projection and projection.weights.shape[1],
        },
        "training": dict(model.record),
    }


def write(model: "Model", path: PathLike, *, force: bool) -> None:
    with sealed(path, manifest_of(model), model.report, force=force, own=_OWN_FILES) as draft:
        if isinstance(model.scorer, Forest):
            model.scorer.save(draft / _FOREST)
        else:
            arrays = vars(model.scorer.numbers) | vars(model.scorer)
            del arrays["numbers"]
            np.savez(draft / _LINEAR, **arrays)
        if model.preprocessing.projection:
            np.savez(draft / _PROJECTION, **vars(model.preprocessing.projection))
        np.savez(draft / PROBES, rows=model.probes, scores=model.score_block(model.probes))
        np.savez(draft / _QUERIES, **vars(model.trained_on))
        for name, content in model.files.items():
            (draft / name).write_bytes(content)


def read(path: PathLike, make: type["Model"]) -> tuple["Model", Floats]:
    """The model, and the scores that its probe rows had when it was saved."""
    with opened(path, FORMAT, FORMAT_VERSION) as contents:
        return _assemble(contents, make)


def _assemble(contents: Contents, make: type["Model"]) -> tuple["Model", Floats]:
    manifest, files, arrays = contents.manifest, contents.files, contents.arrays
    categories = {name: tuple(values) for name, values in manifest["categories"].items()}
    schema = Schema(tuple(manifest["features"]), categories)
    probes = arrays(PROBES)
    model = make(
        ranker=manifest["ranker"],
        schema=schema,
        preprocessing=Preprocessing(
            tuple(schema.category_counts),
            manifest["preprocessing"]["missing"] == "zero",
            Affine(**arrays(_PROJECTION)) if _PROJECTION in files else None,
        ),
        scorer=_linear(**arrays(_LINEAR)) if _LINEAR in files else _forest(contents),
        probes=probes["rows"],
        trained_on=KnownQueries(**arrays(_QUERIES)),
        record=manifest["training"],
        files={name: content for name, content in files.items() if name not in _OWN_FILES},
        report=contents.report,
    )
    return model, probes["scores"]


def _forest(contents: Contents) -> Forest:
    return Forest.load(contents.root / _FOREST)


def _linear(effect_columns: Any, effect_codes: Any, effects: Any, **numbers: Any) -> Linear:
    return Linear(Affine(**numbers), effect_columns, effect_codes, effects)
