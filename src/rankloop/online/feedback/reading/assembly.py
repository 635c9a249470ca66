"""From the rows that any reader gives to a checked `ClickLog`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rankloop.core.arrays import Ints
from rankloop.core.data import RankingData
from rankloop.core.errors import InputError
from rankloop.core.words import counted
from rankloop.online.experiments.checks import robot_limit
from rankloop.online.experiments.counted import Counted
from rankloop.online.feedback.log import GROUPS, ClickLog
from rankloop.online.feedback.reading.cells import DEEPEST
from rankloop.online.feedback.reading.likeness import find_likeness
from rankloop.online.feedback.reading.screening import known_before_ranking
from rankloop.ranking.model.hashing import hash_rows, scrambled

LATER_PAGES = "later pages"
_MOST_SURFACES = 100
_FEWEST_USERS = 20
_DEFAULTS = {
    **dict.fromkeys(("query", "user", "surface", "doc"), pl.lit(None, pl.String)),
    **dict.fromkeys(("pinned", "later"), pl.lit(False)),
    "time": pl.lit(None, pl.Float64),
    "described": pl.lit(True),
    "standing": pl.lit(0, pl.UInt64),
}


@dataclass(frozen=True, eq=False)
class Showings:
    rows: pl.DataFrame
    """`page` (any key), `search`, `position`, `clicked`, `reward`, and any of `_DEFAULTS`.

    If the rows are not those of `table` in order, `row` has the place of each there.
    """
    table: RankingData
    """The features and the kept columns."""
    roles: str
    """Which columns were used as what."""
    notes: Sequence[str] = ()
    is_flat: bool = False


def assemble(showings: Showings, use: Sequence[str]) -> ClickLog:
    rows, table, notes = showings.rows, showings.table, [*showings.notes]
    name = table.origin.name
    rows = rows if "row" in rows.columns else rows.with_row_index("row")
    rows = rows.with_columns(**{k: v for k, v in _DEFAULTS.items() if k not in rows.columns})
    rows = _placed(_with_documents(rows, table), name, notes)
    rows = _without_robots(_in_pages(rows, name, notes), notes)
    _require_clicks(rows, name)

    taken, is_top = rows["row"].to_numpy(), rows["page"].is_first_distinct()
    tops = rows.with_columns(pl.col("time").min().over("page")).filter(is_top)
    shown = replace(
        table,
        features=table.features[taken],
        labels=rows["reward"].to_numpy(),
        offsets=np.append(is_top.arg_true().to_numpy(), len(rows)).astype(np.int64),
        query_ids=tops["search"],
        doc_ids=rows["doc"],
        input_rows=table.input_rows[taken],
        kept={column: cells.gather(taken) for column, cells in table.kept.items()},
    )
    log = ClickLog(
        shown=shown,
        pages=tops.select("query", "surface", "time", group=_groups(tops, notes)),
        positions=rows["position"].to_numpy(),
        clicked=rows["clicked"].to_numpy(),
        pinned=rows["pinned"].to_numpy(),
        described=rows["described"].to_numpy() & bool(table.schema.names),
        pairs=_pairs(rows),
        likeness=np.empty(0, np.uint64),
        standing=rows["standing"].to_numpy(),
        input_size=table.rows if showings.is_flat else None,
    )
    log = replace(log, shown=known_before_ranking(log, use))
    likeness, remarks = find_likeness(log)
    origin = log.shown.origin
    inputs = (
        f"{name}: a click log of {counted(log.searches, 'search')}, {len(rows):,} items shown, "
        f"{counted(int(log.clicked.sum()), 'click')} and "
        f"{counted(len(log.shown.schema.names), 'feature')}; {showings.roles}.",
        *(f"Left out {column!r}: {why}." for column, why in origin.left_out.items()),
        *origin.notes,
        *notes,
        *remarks,
    )
    return replace(log, likeness=likeness, inputs=inputs)


def _with_documents(rows: pl.DataFrame, table: RankingData) -> pl.DataFrame:
    """An item with no id is known by its features."""
    if not rows["doc"].has_nulls():
        return rows
    if not table.schema.names:
        raise InputError(
            f"{table.origin.name} does not say which item each row is. Name the column of "
            "documents with --doc, and fill in its blanks."
        )
    hashes = pl.Series(hash_rows(table.features)).gather(rows["row"]).cast(pl.String)
    return rows.with_columns(pl.col("doc").fill_null(hashes))


def _placed(rows: pl.DataFrame, name: str, notes: list[str]) -> pl.DataFrame:
    """Positions from 0. Only those who ask for a later page see it, so it has its own curve."""
    position, surface = pl.col("position"), pl.col("surface").fill_null("")
    if blank := rows["position"].null_count():
        notes.append(f"Left out {counted(blank, 'row')} with no position, as not shown.")
        rows = rows.drop_nulls("position")
    if (surfaces := rows["surface"].n_unique()) > _MOST_SURFACES:
        raise InputError(
            f"{name} has {surfaces:,} surfaces, and the limit is {_MOST_SURFACES}. A surface is "
            "a layout, such as web or app: check the column (--surface)."
        )
    if rows["position"].min() == 0:
        notes.append("Positions count from 0 here. Results count them from 1.")
    top = position.min().over("surface").clip(upper_bound=1)
    if rows["later"].any():
        top = pl.when("later").then(position.min().over("page")).otherwise(top)
        further = (surface + f" ({LATER_PAGES})").replace(f" ({LATER_PAGES})", LATER_PAGES)
        surface = pl.when("later").then(further).otherwise(surface)
    return rows.with_columns(position=position - top, surface=surface)


def _in_pages(rows: pl.DataFrame, name: str, notes: list[str]) -> pl.DataFrame:
    """Sorted, with one row for each place on a page."""
    rows = rows.with_columns(page=pl.col("row").min().over("page").cast(pl.Int64))
    rows = rows.with_columns(place=pl.col("page") * (DEEPEST + 1) + pl.col("position"))
    rows = rows if rows["place"].is_sorted() else rows.sort("place")
    repeats = rows["place"].eq_missing(rows["place"].shift())
    if not repeats.any():
        return rows
    if len(clash := rows.filter(repeats & (rows["doc"] != rows["doc"].shift()))):
        raise InputError(
            f"{name}: the search {clash['search'][0]!r} has different items in one position. "
            "Give each page shown an id of its own, and name that column with --search. To read "
            "the file as a plain table of judgments, give --ignore position."
        )
    notes.append(f"{counted(int(repeats.sum()), 'row')} repeated another, and counted once.")
    return rows.with_columns(pl.col("clicked", "reward").max().over("place")).filter(~repeats)


def _without_robots(rows: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    acts = pl.col("page").n_unique() + pl.col("clicked").sum()
    users = rows.filter(pl.col("user").is_not_null()).group_by("user").agg(acts=acts)
    limit = robot_limit(Counted.of(users["acts"].to_numpy().astype(np.float64)))
    robots = users.filter(pl.col("acts") > limit)["user"]
    if robots.is_empty():
        return rows
    notes.append(
        f"Left out {counted(len(robots), 'user')} with over {limit:,.0f} searches and clicks, as "
        "likely robots."
    )
    return rows.filter(~pl.col("user").is_in(robots.implode()).fill_null(False))


def _require_clicks(rows: pl.DataFrame, name: str) -> None:
    if not ((rows["reward"] > 0) & ~rows["pinned"]).any():
        raise InputError(
            f"{name} has no click on an item that was ranked. Check that clicks are logged with "
            "their search and item, and that they are among the kinds that count (--value)."
        )
    if rows["clicked"].all():
        raise InputError(
            f"Every row of {name} is a click. A click log also needs a row for each item that "
            "was shown and not clicked."
        )


def _groups(tops: pl.DataFrame, notes: list[str]) -> pl.Series:
    users = tops["user"]
    if users.n_unique() < _FEWEST_USERS:
        lack = "no users (--user)" if users.null_count() == len(users) else "few users"
        notes.append(f"The log names {lack}, so intervals take each search as another person's.")
        users = users.clear(len(users))
    return (users.hash().zip_with(users.is_not_null(), _searchers(tops)) % GROUPS).cast(pl.Int64)


def _searchers(tops: pl.DataFrame) -> pl.Series:
    return tops.select(pl.struct("search", "query", "time").hash()).to_series()


def _pairs(rows: pl.DataFrame) -> Ints:
    """By a 64-bit hash, which starts with the query's."""
    query = rows["query"].fill_null("").hash().to_numpy()
    both = scrambled(query, 0) + rows["doc"].hash().to_numpy()
    keys = query << np.uint64(44) | scrambled(both, 0) >> np.uint64(20)
    return np.unique(keys, return_inverse=True)[1]
