"""Columns of a table that has been read: scores to evaluate, and values to slice by."""

import numpy as np
import polars as pl

from rankloop.core.data import RankingData
from rankloop.core.errors import InputError, quoted


def find_values(data: RankingData, name: str, flag: str) -> pl.Series:
    """A kept column, or failing that a feature, under the table's own name for it."""
    names = [*data.kept, *data.schema.names]
    if name not in names:
        raise InputError(f"{data.origin.name} has no column {name!r} for {flag}: {quoted(names)}.")
    if name in data.kept:
        return data.kept[name].alias(name)
    column = data.features[:, data.schema.names.index(name)]
    values = pl.Series(name, np.ascontiguousarray(column), nan_to_null=True)
    if name in data.schema.categories:
        return pl.Series(name, data.schema.categories[name]).gather(values.cast(pl.UInt32))
    return values
