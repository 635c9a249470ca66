"""Tables whose columns carry their own types: Parquet, Polars, pandas and Arrow."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import polars as pl

from rankloop.core.errors import InputError
from rankloop.readers.cells import as_text
from rankloop.readers.loaded import BATCH_CELLS, Loaded, column_names

IN_MEMORY = "the table"


def is_pandas(table: object) -> bool:
    return hasattr(table, "iloc") and hasattr(table, "columns")


def read_in_memory(table: Any) -> Iterator[Loaded]:
    convert: Callable[[Any], pl.DataFrame]
    if isinstance(table, pl.LazyFrame):
        table = table.collect()
    if is_pandas(table):
        levels = [level for level in table.index.names if level not in (None, *table.columns)]
        table = table.reset_index(levels) if levels else table
        header, convert = table.columns, _from_pandas
    elif isinstance(table, pl.DataFrame):
        header, convert = table.columns, pl.DataFrame.clone
    elif hasattr(table, "column_names"):
        header, convert = table.column_names, pl.DataFrame
    else:
        raise InputError(
            f"Cannot read a {type(table).__name__}. "
            "Give a path, or a pandas, Polars or Arrow table."
        )
    names = column_names(IN_MEMORY, list(header))
    rows = table.iloc if is_pandas(table) else table
    step = _batch_rows(len(names))
    for start in range(0, len(table), step):
        yield _batch(convert(rows[start : start + step]), names, IN_MEMORY, start)


def read_parquet(path: Path) -> Iterator[Loaded]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
            names, start = column_names(str(path), file.schema_arrow.names), 0
            for rows in file.iter_batches(_batch_rows(len(names)), use_threads=False):
                yield _batch(pl.DataFrame(rows), names, str(path), start)
                start += len(rows)
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{path} is a truncated or damaged Parquet file. Copy or write it again."
        ) from error
    pa.default_memory_pool().release_unused()


def read_parquet_folder(folder: Path) -> Iterator[Loaded]:
    """Every Parquet file below `folder`. A folder named `key=value` gives its rows that column."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in (".parquet", ".pq")
        and path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"{folder} is a folder with no Parquet files. Give the name of a file.")
    for path in files:
        pairs = [part.split("=", 1) for part in path.relative_to(folder).parts[:-1] if "=" in part]
        for batch in read_parquet(path):
            keys = {
                key: pl.lit(unquote(value)).replace("__HIVE_DEFAULT_PARTITION__", None)
                for key, value in pairs
                if key not in batch.frame.columns
            }
            yield replace(batch, frame=batch.frame.with_columns(**keys))


def _batch_rows(columns: int) -> int:
    return max(BATCH_CELLS // max(columns, 1), 1000)


def _batch(frame: pl.DataFrame, names: list[str], name: str, start: int) -> Loaded:
    frame.columns = names
    return Loaded(frame, name, places=np.arange(frame.height) + start + 1, has_types=True)


def _from_pandas(table: Any) -> pl.DataFrame:
    columns = (_pandas_column(column) for _, column in table.items())
    return pl.DataFrame({str(place): column for place, column in enumerate(columns)})


def _pandas_column(column: Any) -> pl.Series:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy(), nan_to_null=True)
    if hasattr(column, "sparse"):
        return _pandas_column(column.sparse.to_dense())
    import pyarrow as pa

    converted = None
    with suppress(pa.ArrowException, OverflowError, pl.exceptions.PolarsError):
        array = pa.array(column, from_pandas=True)
        # Polars cannot spell pandas' own types, such as the intervals that `pd.cut` makes.
        if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
            converted = pl.Series(array)
    if converted is None:
        converted = pl.Series([str(cell) for cell in column]).set(pl.Series(column.isna()), None)
    return as_text(converted).cast(pl.Categorical) if column.dtype == "category" else converted
