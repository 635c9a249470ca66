"""TREC judgments and runs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from rankloop.core.errors import InputError
from rankloop.core.files import PathLike
from rankloop.readers.cells import numbers_of
from rankloop.readers.loaded import Loaded, first_true
from rankloop.readers.streams import TextFile

_QRELS = "query iteration document label"
_RUN = "query Q0 document rank score tag"

# By the count of fields in a line: where its document and its number are.
_QRELS_FIELDS = {3: (1, 2), 4: (2, 3)}
_RUN_FIELDS = {5: (2, 4), 6: (2, 4)}


def read_qrels(path: PathLike) -> Loaded:
    """Columns `query`, `doc` and `label`. The iteration may be absent. Repeats are kept."""
    return _read(TextFile(Path(path)), "label", _QRELS, _QRELS_FIELDS)


def read_run(path: PathLike) -> Loaded:
    """Columns `query`, `doc` and `score`. What follows the score is ignored. Repeats are kept."""
    return _read(TextFile(Path(path)), "score", _RUN, _RUN_FIELDS)


def _read(file: TextFile, value: str, layout: str, fields: dict[int, tuple[int, int]]) -> Loaded:
    frames, places, line, width = [], [], 1, 0
    for chunk in file:
        lines = pl.Series([chunk[:-1].decode()]).str.split("\n")[0].str.strip_chars()
        words = lines.str.extract_all(r"\S+").to_frame("words")
        batch = Loaded(words, file.name, places=np.arange(len(lines)) + line, unit="line")
        line += len(lines)
        # Only a whole line is a comment: ids may hold a "#".
        batch = batch.filter((lines != "") & ~lines.str.starts_with("#"))
        if not width and batch.frame.height and batch.frame.item(0, 0)[-1].lower() == "score":
            batch = batch.filter(pl.int_range(batch.frame.height, eager=True) > 0)
        if not batch.frame.height:
            continue
        counts = batch.frame["words"].list.len()
        counts = counts.clip(upper_bound=6) if value == "score" else counts
        width = width or counts[0]
        wrong = (counts != width) | (width not in fields)
        if wrong.any():
            row = first_true(wrong)
            raise InputError(
                f"{file.name}, {batch.where(row)} is {' '.join(batch.frame.item(row, 0))[:60]!r}, "
                f"where {layout!r} is needed. Correct it, or check that this is the right file."
            )
        frames.append(_columns(batch, value, *fields[width]))
        places.append(np.asarray(batch.places))
    if not frames:
        raise InputError(f"{file.name} has only comments. Check the step that wrote it.")
    return Loaded(pl.concat(frames), file.name, tuple(file.notes), np.concatenate(places), "line")


def _columns(batch: Loaded, value: str, doc: int, number: int) -> pl.DataFrame:
    word = pl.col("words").list.get
    frame = batch.frame.select(
        word(0).alias("query"), word(doc).alias("doc"), **{value: word(number)}
    )
    numbers = numbers_of(replace(batch, frame=frame), value).fill_nan(None)
    wrong = numbers.is_null() if value == "score" else ~numbers.is_finite().fill_null(False)
    if wrong.any():
        row = first_true(wrong)
        raise InputError(
            f"{batch.name}, {batch.where(row)}: the {value} is {frame[value][row]!r}. "
            "Give a number, or delete the line."
        )
    return frame.with_columns(numbers)
