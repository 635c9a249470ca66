"""Some rows of a table, which an engine moves and stores without looking inside.

Plain numbers go as Arrow, which costs nothing to read. Text and lists go as Parquet, which is
small, and of which a query reads only the columns that it needs.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from rankloop.online.events.database import Database

Piece = tuple[str, pa.Table | pa.Buffer | Path]
"""A table's name, and its rows: an Arrow table, Parquet's bytes or a Parquet file."""
_AT_ONCE, _PIECES_FROM = 250_000, 2_000_000


def bytes_of(file: Path) -> pa.Buffer:
    """An engine can map a stored buffer, where it would have to copy `bytes`."""
    return pa.py_buffer(file.read_bytes())


def whole(name: str, db: Database, sql: str) -> Iterator[Piece]:
    if _is_plain(db, sql):
        yield name, db.connection.sql(sql).to_arrow_table()
        return
    file = db.scratch / "table.parquet"
    db.connection.execute(f"COPY ({sql}) TO ? (FORMAT parquet)", [str(file)])
    yield name, bytes_of(file)


def dealt(name: str, db: Database, sql: str) -> Iterator[tuple[int, Piece]]:
    """A piece for each value of the query's column `shard`."""
    if _is_plain(db, sql):
        # Rows are parted while they are in the cache, and sent on in fewer and larger pieces.
        batches = db.connection.sql(sql).to_arrow_reader(_AT_ONCE)
        while held := _parted(islice(batches, _PIECES_FROM // _AT_ONCE)):
            for shard, frames in held.items():
                yield shard, (name, pl.concat(frames, rechunk=True).to_arrow())
        return
    folder = db.scratch / "dealt"
    db.connection.execute(f"COPY ({sql}) TO ? (FORMAT parquet, PARTITION_BY shard)", [str(folder)])
    for file in folder.glob("*/*.parquet"):
        yield int(file.parent.name.removeprefix("shard=")), (name, bytes_of(file))


def _parted(batches: Iterator[pa.RecordBatch]) -> dict[int, list[pl.DataFrame]]:
    held = defaultdict(list)
    for batch in batches:
        parts = pl.DataFrame(batch).partition_by("shard", as_dict=True, include_key=False)
        for (shard,), rows in parts.items():
            held[shard].append(rows)
    return held


def open_pieces(db: Database, name: str, contents: Sequence[Any], empty: str) -> None:
    """Make the view `name`. The query `empty` supplies the columns that some pieces lack."""
    files, tables = [], []
    for number, content in enumerate(contents):
        if isinstance(content, Path):
            files.append(content)
        elif isinstance(content, pa.Buffer):
            files.append(db.scratch / f"{name}-{number}.parquet")
            files[-1].write_bytes(content)
        else:
            tables.append(content)
    if tables:
        db.connection.register(f"{name}_rows", pa.concat_tables(tables, promote_options="default"))
        empty += f" UNION ALL BY NAME FROM {name}_rows"
    db.view_files(name, files, empty)


def _is_plain(db: Database, sql: str) -> bool:
    kinds = map(str, db.connection.sql(sql).types)
    return all(kind.endswith(("INT", "INTEGER", "DOUBLE", "BOOLEAN")) for kind in kinds)
