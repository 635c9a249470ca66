"""Whether training will fit in memory, judged before any table is read."""

from collections.abc import Sequence

from rankloop.core.errors import InputError
from rankloop.core.memory import available_memory
from rankloop.readers.columns import named, why_not_a_feature
from rankloop.readers.sizes import estimate_rows
from rankloop.readers.tables import Source, first_columns, name_of

# Measured: the features as float32 three times over, and ids, labels and orders for each row.
_BYTES_PER_CELL, _BYTES_PER_ROW = 12, 100


def check_room(sources: Sequence[Source], ignore: Sequence[str]) -> None:
    names = first_columns(sources[0])
    width = sum(not (why_not_a_feature(name) or named(ignore, name)) for name in names)
    require_room(name_of(sources[0]), sum(map(estimate_rows, sources)), width)


def require_room(name: str, rows: int, features: int) -> None:
    needed, free = rows * (features * _BYTES_PER_CELL + _BYTES_PER_ROW), available_memory()
    if needed > free:
        raise InputError(
            f"Training on {name} would take about {needed / 1e9:,.2f} GB, for about {rows:,} rows "
            f"of {features:,} features, and {free / 1e9:,.2f} GB is free. Train on a cluster with "
            f"--engine spark --master URL, on a sample of whole queries (at most "
            f"{int(0.9 * rows * free / needed):,} rows), or with fewer columns (--ignore)."
        )
