"""A scratch DuckDB database that spills to disk, so that a log may be larger than memory.

Users' text reaches it only as data or as a bound parameter. Names such as teams and kinds are
numbered first, so the SQL that is put together holds nothing but numbers.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from rankloop.core.errors import InputError

MEMORY = "1200MB"


class Database:
    def __init__(self, connection: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self.connection = connection
        self.scratch = scratch
        """A folder that lasts as long as the database."""

    def run(self, sql: str) -> None:
        self.connection.execute(sql)

    def frame(self, sql: str) -> pl.DataFrame:
        return self.connection.sql(sql).pl()

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def count(self, source: str) -> int:
        return int(self.rows(f"SELECT count(*) FROM {source}")[0][0])

    def bind(self, name: str, value: object) -> str:
        """An SQL expression that stands for `value`, also in a view."""
        self.connection.execute(f"SET VARIABLE {name} = ?", [value])
        return f"getvariable('{name}')"

    def append(self, table: str, frame: pl.DataFrame) -> None:
        """Add rows, making the table and any new column on the way."""
        self.connection.register("batch", frame.to_arrow())
        self.run(f"CREATE TABLE IF NOT EXISTS {table} AS FROM batch LIMIT 0")
        if new := set(frame.columns) - set(self.connection.table(table).columns):
            for name, kind, *_ in self.rows("DESCRIBE batch"):
                if name in new:
                    self.run(f"ALTER TABLE {table} ADD COLUMN {name} {kind}")
        self.run(f"INSERT INTO {table} BY NAME FROM batch")
        self.connection.unregister("batch")


@contextmanager
def scratch_database() -> Iterator[Database]:
    with tempfile.TemporaryDirectory(prefix="rankloop-") as folder:
        config: dict[str, Any] = {
            "memory_limit": MEMORY,
            "temp_directory": folder,
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
        }
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            try:
                yield Database(connection, Path(folder))
            except (duckdb.IOException, duckdb.InvalidInputException) as error:
                raise InputError(
                    f"The log could not be read: {str(error).splitlines()[0]} Restore or remove "
                    "a damaged file, or make room in the temporary folder (TMPDIR)."
                ) from error


def among(column: str, codes: Iterable[int]) -> str:
    """SQL that is true where `column` holds one of the codes, and else false, never null."""
    listed = ", ".join(str(int(code)) for code in codes)
    return f"coalesce({column} IN ({listed}), false)" if listed else "false"


def lookup(column: str, values: dict[int, float] | dict[int, int], kind: str) -> str:
    """SQL for the number that goes with each code, and null for any other code."""
    cases = "".join(f" WHEN {int(code)} THEN {float(value):.17e}" for code, value in values.items())
    return f"CAST({f'CASE {column}{cases} END' if cases else 'NULL'} AS {kind})"
