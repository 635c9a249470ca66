"""The model folder. docs/training.md lists its files."""

import json
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rankloop.core.arrays import Floats
from rankloop.core.errors import InputError, quoted
from rankloop.core.files import PathLike, atomic_folder
from rankloop.core.schema import Schema
from rankloop.ranking.forest import Forest
from rankloop.ranking.model.hashing import KnownQueries
from rankloop.ranking.model.preprocessing import Preprocessing
from rankloop.ranking.rankers.affine import Affine, Linear

if TYPE_CHECKING:
    from rankloop.ranking.model.model import Model

FORMAT, FORMAT_VERSION = "rankloop model", 1
SESSION_FORMAT = "rankloop session model"
MANIFEST, REPORT = "manifest.json", "report.html"
_FOREST, _LINEAR, _PROJECTION = "forest.npz", "linear.npz", "projection.npz"
PROBES, _QUERIES = "probes.npz", "queries.npz"
_OWN_FILES = (_FOREST, _LINEAR, _PROJECTION, PROBES, _QUERIES)


@dataclass(frozen=True)
class Contents:
    """A folder whose checksums hold."""

    root: Path
    manifest: Mapping[str, Any]
    files: Mapping[str, bytes]
    report: Callable[[], str] | None

    def arrays(self, name: str) -> dict[str, Any]:
        with np.load(self.root / name, allow_pickle=False) as stored:
            return dict(stored)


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


def check_target(path: PathLike, *, force: bool) -> None:
    """Refuse a place where saving would lose something, or could not work."""
    target = Path(path).expanduser()
    if not target.exists():
        blocker = next(parent for parent in target.absolute().parents if parent.exists())
        if not blocker.is_dir():
            raise InputError(
                f"{path} cannot be made, as {blocker} is a file. Choose another place."
            )
        return
    if target.is_dir() and not any(target.iterdir()) and target.resolve() != Path.cwd():
        return
    if not all((target / name).is_file() for name in (MANIFEST, PROBES)):
        raise InputError(f"{path} exists and is not a model folder. Choose another name.")
    if not force:
        raise InputError(f"{path} already holds a model. Replace it with --force, or rename it.")


def refuse_model_file(out: PathLike) -> None:
    """Stop before an output takes the place of one of a model's own files."""
    file = Path(out).expanduser().resolve()
    try:
        listed = json.loads((file.parent / MANIFEST).read_bytes())["files"]
    except (OSError, ValueError, KeyError, TypeError):
        return
    if file.name in (MANIFEST, REPORT, *listed):
        raise InputError(
            f"{out} is part of a model folder, and would be lost. Choose another name."
        )


def write(model: "Model", path: PathLike, *, force: bool) -> None:
    with sealed(path, manifest_of(model), model.report, force=force) as draft:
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


@contextmanager
def sealed(
    path: PathLike, manifest: dict[str, Any], report: Callable[[], str] | None, *, force: bool
) -> Iterator[Path]:
    """Yield a folder for a model's files, and then add their manifest and put it in place."""
    check_target(path, force=force)
    with atomic_folder(path) as draft:
        yield draft
        files = {file.name: _checksum(file.read_bytes()) for file in sorted(draft.iterdir())}
        manifest = manifest | {"files": files}
        manifest["checksum"] = _own_checksum(manifest)
        text = json.dumps(manifest, indent=1, ensure_ascii=False)
        (draft / MANIFEST).write_text(text + "\n", encoding="utf-8")
        if report:
            (draft / REPORT).write_text(report(), encoding="utf-8")
        _keep_other_files(Path(path).expanduser(), draft)


def _keep_other_files(old: Path, draft: Path) -> None:
    """Replacing a model must not lose what its owner put beside it."""
    own = {*_OWN_FILES, REPORT, *(file.name for file in draft.iterdir())}
    with suppress(ValueError, OSError, KeyError, TypeError):
        own |= set(json.loads((old / MANIFEST).read_bytes())["files"])
    if old.exists():
        shutil.copytree(
            old,
            draft,
            symlinks=True,
            ignore=lambda folder, names: own if Path(folder) == old else (),
            dirs_exist_ok=True,
        )


def read(path: PathLike, make: type["Model"]) -> tuple["Model", Floats]:
    """The model, and the scores that its probe rows had when it was saved."""
    with opened(path, FORMAT, FORMAT_VERSION) as contents:
        return _assemble(contents, make)


def holds_session_model(path: PathLike) -> bool:
    with suppress(OSError, ValueError, RecursionError, AttributeError):
        manifest = json.loads((Path(path).expanduser() / MANIFEST).read_bytes())
        return manifest.get("format") == SESSION_FORMAT
    return False


@contextmanager
def opened(path: PathLike, form: str, version: int) -> Iterator[Contents]:
    """Yield the checked contents. What goes wrong in the block is taken for damage too."""
    root = Path(path).expanduser()
    if not (root / MANIFEST).is_file():
        cause = f"has no {MANIFEST}" if root.is_dir() else "is not a folder"
        raise InputError(
            f"{path} {cause if root.exists() else 'does not exist'}, so it is not a model. "
            "Give the folder that `rankloop train --out` wrote, or train again."
        )
    try:
        yield _verified(root, _read_manifest(root, form, version))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, zipfile.BadZipFile) as error:
        raise damaged(path, f"it cannot be read ({error})") from error


def damaged(path: PathLike, cause: str) -> InputError:
    return InputError(
        f"The model folder {path} is damaged: {cause}. Restore it from a copy, or train again."
    )


def _read_manifest(root: Path, form: str, version: int) -> dict[str, Any]:
    try:
        manifest = json.loads((root / MANIFEST).read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(root, f"{MANIFEST} is not JSON ({error})") from error
    if isinstance(manifest, dict) and manifest.get("format") == SESSION_FORMAT != form:
        raise InputError(
            f"{root} holds a session model, which reads text. This needs a model that was trained "
            "on a table of features."
        )
    if not isinstance(manifest, dict) or manifest.get("format") != form:
        raise damaged(root, f"{MANIFEST} is not a rankloop model's")
    if manifest.get("format_version") != version:
        raise InputError(
            f"The model in {root} has format version {manifest.get('format_version')}, and this "
            f"rankloop reads version {version}. Upgrade rankloop."
        )
    if manifest.pop("checksum", None) != _own_checksum(manifest):
        raise damaged(root, f"{MANIFEST} was changed after it was written")
    return manifest


def _verified(root: Path, manifest: Mapping[str, Any]) -> Contents:
    present = {file.name: file for file in root.iterdir() if file.is_file()}
    if missing := manifest["files"].keys() - present.keys():
        raise damaged(root, f"it lacks {quoted(sorted(missing))}")
    files = {name: present[name].read_bytes() for name in manifest["files"]}
    for name, content in files.items():
        if _checksum(content) != manifest["files"][name]:
            raise damaged(root, f"{name} does not match its checksum")
    if REPORT not in present:
        return Contents(root, manifest, files, None)
    report = present[REPORT].read_bytes()
    return Contents(root, manifest, files, partial(report.decode, errors="replace"))


def _assemble(contents: Contents, make: type["Model"]) -> tuple["Model", Floats]:
    root, manifest, files, arrays = (
        contents.root,
        contents.manifest,
        contents.files,
        contents.arrays,
    )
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
        scorer=_linear(**arrays(_LINEAR)) if _LINEAR in files else Forest.load(root / _FOREST),
        probes=probes["rows"],
        trained_on=KnownQueries(**arrays(_QUERIES)),
        record=manifest["training"],
        files={name: content for name, content in files.items() if name not in _OWN_FILES},
        report=contents.report,
    )
    return model, probes["scores"]


def _linear(effect_columns: Any, effect_codes: Any, effects: Any, **numbers: Any) -> Linear:
    return Linear(Affine(**numbers), effect_columns, effect_codes, effects)


def _checksum(content: bytes) -> str:
    return f"sha256:{sha256(content).hexdigest()}"


def _own_checksum(manifest: Mapping[str, Any]) -> str:
    # Of the values, not the text, so that a change of line endings or indentation does no harm.
    return _checksum(json.dumps(manifest, sort_keys=True).encode())
