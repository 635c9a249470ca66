"""Excel workbooks."""

import logging
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import fastexcel
import numpy as np
import polars as pl

from rankloop.core.errors import InputError
from rankloop.readers import limits
from rankloop.readers.grids import HEAD_ROWS, header_row, skipped_note
from rankloop.readers.loaded import Loaded, column_names

# It warns of every empty column.
logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)

_FILLED_CELL = r'r="[A-Z]{1,3}\d{1,9}"[^>/]*>'


def read_workbook(path: Path) -> Iterator[Loaded]:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            limits.check_expansion(str(path), path.stat().st_size, unpacked)
            for member in archive.namelist():
                if "worksheets/" in member and member.endswith(".xml"):
                    with archive.open(member) as sheet:
                        _check_span(str(path), sheet)
        yield _largest_sheet(str(path), fastexcel.read_excel(path))
    except (zipfile.BadZipFile, zlib.error, fastexcel.FastExcelError) as error:
        raise InputError(
            f"{path} is damaged, or is a zip file but not an xlsx workbook. "
            "Unpack it, or save it again as xlsx or CSV."
        ) from error


def _check_span(name: str, sheet: IO[bytes]) -> None:
    """A sheet is loaded as a full grid, so one far cell could take all the memory there is."""
    height, width, filled, text = 0, 0, 0, ""
    while block := sheet.read(2**23):
        text = text[-200:] + block.decode("latin-1")
        cells = pl.Series([text]).str.extract_all(_FILLED_CELL)[0]
        filled += len(cells)
        height = max([height, *cells.str.extract(r"(\d+)").cast(pl.Int64).top_k(1)])
        for letters in cells.str.extract("([A-Z]+)").unique():
            width = max(width, sum(26**p * (ord(c) - 64) for p, c in enumerate(letters[::-1])))
        most = max(limits.FREE_SHEET_CELLS, limits.CELLS_PER_VALUE * filled)
        if height * width > (most := min(most, limits.MOST_SHEET_CELLS)):
            raise InputError(
                f"{name} has a sheet that spans {height:,} rows and {width:,} columns, and its "
                f"limit is {most:,} cells. Clear any stray cells, or save it as CSV."
            )


def _largest_sheet(name: str, book: fastexcel.ExcelReader) -> Loaded:
    heads = [
        book.load_sheet(title, header_row=None, skip_rows=0, n_rows=HEAD_ROWS, dtypes="string")
        for title in book.sheet_names
    ]
    head = max(heads, key=lambda s: (s.visible == "visible", s.total_height * s.width))
    rows = [[cell or "" for cell in row] for row in head.to_polars().rows()]
    if not rows:
        raise InputError(f"{name} is empty. Check the step that wrote it.")
    header = header_row(rows)
    notes = skipped_note(name, rows[:header], f"row {header + 1}")
    if sum(sheet.width > 0 for sheet in heads) > 1:
        notes.append(f"{name}: read its largest sheet, {head.name!r}, and no other.")

    def body(dtypes: "fastexcel.DType | None") -> pl.DataFrame:
        return book.load_sheet(
            head.name, header_row=None, skip_rows=header + 1, schema_sample_rows=None, dtypes=dtypes
        ).to_polars()

    names = column_names(name, rows[header])
    frame = body(None) if head.total_height > header + 1 else pl.DataFrame()
    if any(_has_rounded_numbers(column) for column in frame.iter_columns()):
        frame = pl.DataFrame(map(_in_full, frame.get_columns(), body("float").get_columns()))
    frame = pl.DataFrame(dict(zip(names, map(_as_day, frame.get_columns()), strict=False)))
    return Loaded(frame, name, tuple(notes), np.arange(frame.height) + header + 2)


def _as_day(column: pl.Series) -> pl.Series:
    is_day = column.dtype == pl.Datetime and (column.dt.truncate("1d") == column).all()
    return column.dt.date() if is_day else column


def _has_rounded_numbers(column: pl.Series) -> bool:
    # In a column that also holds text, fastexcel writes numbers to nine decimals.
    return column.dtype == pl.String and column.cast(pl.Float64, strict=False).is_not_null().any()


def _in_full(column: pl.Series, numbers: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    is_rounded = (column.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(is_rounded, column).alias(column.name)
