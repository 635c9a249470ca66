"""A click log's ids, positions and times, checked."""

from dataclasses import replace

import polars as pl

from rankloop.core.errors import InputError
from rankloop.readers.cells import as_text, numbers_of
from rankloop.readers.loaded import Loaded, first_true
from rankloop.readers.times import Clock

DEEPEST = 10_000


def ids_of(column: pl.Series) -> pl.Series:
    return as_text(column).str.strip_chars().replace("", None)


def positions_of(batch: Loaded, name: str) -> pl.Series:
    """Null where blank."""
    numbers = numbers_of(batch, name).fill_nan(None)
    wrong = ~numbers.is_between(0, DEEPEST) | (numbers % 1 != 0)
    refuse_cells(batch, name, wrong, f"a whole number from 0 to {DEEPEST:,}")
    return numbers.cast(pl.Int64)


def times_of(batch: Loaded, name: str) -> pl.Series:
    """Microseconds since 1970. Other numbers, such as days from 1, serve as they are."""
    column, clock = batch.frame[name], Clock()
    cells = column if column.dtype.is_temporal() else as_text(column)
    readings = clock.read(replace(batch, frame=cells.to_frame()), name)
    if not clock.problem:
        return pl.DataFrame(readings).select(pl.sql_expr(clock.column))[:, 0].cast(pl.Float64)
    if column.dtype.is_numeric():
        return column.cast(pl.Float64).fill_nan(None)
    raise InputError(
        f"{clock.problem}. Write times like 2025-01-31T09:30:00Z, or name another column with "
        "--time."
    )


def refuse_cells(batch: Loaded, name: str, wrong: pl.Series, need: str) -> None:
    if wrong.any():
        row = first_true(wrong)
        raise InputError(
            f"{batch.name}, {batch.where(row)}: {name!r} holds "
            f"{as_text(batch.frame[name][row : row + 1])[0]}, and a click log needs {need}. "
            "Give each item shown a row of its own, or correct the cell."
        )
