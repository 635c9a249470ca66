"""`rl.export`."""

import json
from pathlib import Path

from rankloop.core.errors import InputError
from rankloop.core.files import PathLike
from rankloop.ranking.export import Export, export_model
from rankloop.ranking.model import Model, load
from rankloop.ranking.model.folder import MANIFEST, REPORT


def export(
    model: Model | PathLike,
    format: str,
    out: PathLike,
    *,
    name: str | None = None,
    store: str | None = None,
) -> Export:
    """Write a model, or the one in a model folder, for "opensearch", "solr" or "onnx".

    The file is written only if it gives the model's scores by the target's rules. `name` is the
    model's name in the target, by default that of the file. `store` is Solr's feature store.
    """
    if _is_part_of_a_model(Path(out).resolve()):
        raise InputError(
            f"{out} is part of a model folder, and would be lost. Choose another name."
        )
    return export_model(
        model if isinstance(model, Model) else load(model), format, out, name, store
    )


def _is_part_of_a_model(file: Path) -> bool:
    try:
        listed = json.loads((file.parent / MANIFEST).read_bytes())["files"]
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return file.name in (MANIFEST, REPORT, *listed)
