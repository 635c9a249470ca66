"""Events as the clicks and rewards of the items that were shown."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from rankloop.core.words import counted
from rankloop.online.events.kinds import CLICKS, codes_of, describe_weights, weights_of

_ARRIVED, _MOST_LEFT_OUT = 0.95, 0.1


def engage(
    rows: pl.DataFrame, acts: pl.DataFrame, kinds: Sequence[str], value: Mapping[str, float]
) -> tuple[pl.DataFrame, list[str]]:
    """Give `rows` their `clicked` and `reward`. Each kind counts once for an item on a page.

    `acts` has `page`, `doc`, `kind` (a place in `kinds`), `amount` and `time`.
    """
    weights = weights_of(kinds, value, strict=True)
    acts = acts.filter(pl.col("kind").is_in([*weights, *codes_of(kinds, CLICKS)]))
    weight = pl.col("kind").replace_strict(weights, default=0, return_dtype=pl.Float64)
    earned = weight * pl.col("amount").fill_null(1).clip(lower_bound=0)
    items = (
        acts.drop_nulls("doc")
        .group_by("page", "doc", "kind")
        .agg(earned=earned.max(), acted=pl.col("time").min())
        .group_by("page", "doc")
        .agg(pl.col("acted").max(), reward=pl.col("earned").sum() if value else pl.lit(1.0))
    )
    notes = [describe_weights(kinds, weights)]
    if strays := len(items.join(rows, on=["page", "doc"], how="anti")):
        notes.append(f"Left out {counted(strays, 'click')} on an item that its page did not show.")
    rows = rows.join(items, on=["page", "doc"], how="left", maintain_order="left")
    rows = rows.with_columns(pl.col("reward").fill_null(0), clicked=pl.col("reward").is_not_null())
    return _settled(rows, notes), notes


def _settled(rows: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """Without the newest pages, whose clicks may be still to come."""
    delays = (rows["acted"] - rows["time"]).drop_nulls().to_numpy()
    if not len(delays):
        return rows
    end = np.nanmax(rows.select("acted", "time").max().to_numpy())
    newest = np.nanquantile(rows["time"].to_numpy(), 1 - _MOST_LEFT_OUT, method="higher")
    is_open = (rows["time"] > max(end - np.quantile(delays, _ARRIVED), newest)).fill_null(False)
    if count := rows["page"].filter(is_open).n_unique():
        notes.append(f"Left out the newest {counted(count, 'page')}: clicks may be still to come.")
    return rows.filter(~is_open)
