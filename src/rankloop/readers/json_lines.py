"""JSON Lines, and a JSON array of objects."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from rankloop.core.errors import InputError
from rankloop.readers.limits import check_width
from rankloop.readers.loaded import Loaded
from rankloop.readers.streams import TextFile


def read_json_lines(file: TextFile) -> Iterator[Loaded]:
    if file.head.lstrip().startswith(b"["):
        records = _decoded(file.name, b"".join(file), 1)
        places = np.arange(len(records)) + 1
        table = _frame(file.name, records)
        yield Loaded(table, file.name, tuple(file.notes), places, "record", has_types=True)
        return
    line = 1
    for chunk in file:
        lines = chunk.count(b"\n")
        frame, places = None, np.arange(lines) + line
        with suppress(pl.exceptions.PolarsError, ValueError, RecursionError):
            frame = _parsed(chunk)
        if frame is None or frame.height != lines:
            # Python's parser names the line at fault, and takes the NaN that Python writes.
            texts = {n: t for n, t in enumerate(chunk.split(b"\n"), line) if _is_record(t)}
            frame = _frame(file.name, [_decoded(file.name, t, n) for n, t in texts.items()])
            places = np.array(list(texts), np.int64)
        check_width(file.name, frame.width)
        yield Loaded(frame, file.name, tuple(file.notes), places, "line", has_types=True)
        line += lines


def _is_record(line: bytes) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith((b"#", b"//", b"```"))


def _parsed(lines: bytes) -> pl.DataFrame:
    first = json.loads(lines.partition(b"\n")[0])
    frame = pl.read_ndjson(lines, infer_schema_length=None)
    return _in_order(frame, first)


def _in_order(frame: pl.DataFrame, record: Any) -> pl.DataFrame:
    """Columns in the order of a record's keys: Polars shuffles those of a wide object."""
    record = record if isinstance(record, dict) else {}
    columns = {column.name: column for column in frame.get_columns()}
    for name, column in columns.items():
        if column.dtype == pl.Struct and len(column.struct.fields) > 1:
            fields = _in_order(column.struct.unnest(), record.get(name))
            columns[name] = pl.select(pl.when(column.is_not_null()).then(fields.to_struct()))[:, 0]
    return pl.DataFrame({n: columns[n] for n in (*record, *sorted(columns)) if n in columns})


def _decoded(name: str, text: bytes, line: int) -> Any:
    try:
        return json.loads(text, parse_constant=lambda word: None if word == "NaN" else word)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        reason = getattr(error, "msg", "nested too deeply, or a number is too long")
        raise InputError(
            f"{name}, line {line} is not valid JSON ({reason}). "
            "Write one whole object on each line."
        ) from error


def _frame(name: str, records: list[Any]) -> pl.DataFrame:
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{name} holds JSON that is not an object. Write each row as one.")
    if not records:
        return pl.DataFrame()
    text = "\n".join(map(json.dumps, records)).encode()
    try:
        return _parsed(text)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{name} is not a table ({str(error).splitlines()[0]}). "
            "Give each key the same kind of value in every row."
        ) from error
