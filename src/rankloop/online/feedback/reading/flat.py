"""A table with a row for each item shown."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from rankloop.core.data import RankingData, query_of_rows
from rankloop.core.errors import InputError, quoted
from rankloop.online.events.kinds import CLICKS
from rankloop.online.events.roles import USUAL_NAMES
from rankloop.online.feedback.reading.assembly import Showings
from rankloop.online.feedback.reading.cells import ids_of, positions_of, refuse_cells, times_of
from rankloop.online.feedback.reading.request import Request, click_columns
from rankloop.readers.cells import numbers_of
from rankloop.readers.columns import USER_NAMES, find_column, named, plain
from rankloop.readers.judgments import read
from rankloop.readers.loaded import Loaded
from rankloop.readers.tables import Source, name_of

# For each role, the names of its column. The first that the table has is taken.
_NAMES = {
    "search": ("search_id", "request_id", "serp_id", "list_id"),
    "query": ("query", "query_text", "user_query", "search_query", "query_id", "qid"),
    "position": ("position", "pos", "item_rank", "rank"),
    "user": (*USER_NAMES, "session_id"),
    "time": (*USUAL_NAMES["time"], "query_time", "search_time"),
    "surface": ("surface",),
    "page": ("page_number", "offset", "page"),
    "pinned": ("pinned", "is_pinned"),
}
_OF_PAGES = ("query", "user", "surface")
_OF_THE_OLD_RANKER = re.compile(
    r"team|variant|arm|ranker|model(version)?|experiment|stage|propensity|slot|pos"
    r"|(is|was)?(viewed|seen|examined)"
    r"|(rankloop)*(old|logged|logging|served|production|ranker|ranking|model)?(score|position|rank)"
)


def read_flat(sources: Sequence[Source], names: Sequence[str], request: Request) -> Showings:
    """`names` are the columns with which the first source begins."""
    name = name_of(sources[0])
    free = [column for column in names if not named(request.ignore, column)]
    roles = _roles(free, request.columns, name)
    weights = _weights(names, roles["label"], request.value, name)
    reasons = {
        column: "it records how the old ranker showed the row"
        for column in free
        if _OF_THE_OLD_RANKER.fullmatch(plain(column))
    }
    reasons |= dict.fromkeys(weights, "it is part of the reward")
    ranked_by = [column for score in request.scores for column in named(names, score)]
    silent = [*roles.values(), *ranked_by]
    table = read(
        sources,
        query=next(roles[role] for role in ("search", "query", "user") if role in roles),
        doc=request.columns.get("doc"),
        labels="unused",
        ignore=[*request.ignore, *reasons, *silent],
        keep=[*roles.values(), *weights, *request.scores, *request.by],
        use=request.use,
    )
    left_out = {n: reasons.get(n, why) for n, why in table.origin.left_out.items()}
    left_out = {column: why for column, why in left_out.items() if column not in silent}
    cells = Loaded(pl.DataFrame(table.kept), name, places=table.input_rows + 1, unit="data row")
    used = {**roles, "document": table.origin.doc}
    used["clicks"] = used.pop("label")
    return Showings(
        _rows(table, cells, roles, weights),
        replace(table, origin=replace(table.origin, left_out=left_out)),
        ", ".join(f"{role} = {column}" for role, column in used.items() if column),
        is_flat=True,
    )


def _roles(names: Sequence[str], given: Mapping[str, str], source: str) -> dict[str, str]:
    roles = {
        role: str(find_column(names, (), given=column, flag=f"--{role}", source=source))
        for role, column in given.items()
        if role != "doc"
    }
    # In a table of judgments --query names what groups the rows, and so it may here.
    if "search" not in roles and named(_NAMES["search"], roles.get("query", "")):
        roles["search"] = roles.pop("query")
    for role, usual in _NAMES.items():
        taken = [column for other, column in roles.items() if (role, other) != ("search", "user")]
        free = [name for name in names if name not in taken]
        if role not in roles and (found := [c for name in usual for c in named(free, name)]):
            roles[role] = found[0]
    if "label" not in roles:
        found = click_columns(names)
        usual_clicks = ["clicked", *found] if found else ["clicked", "label"]
        roles["label"] = str(find_column(names, usual_clicks, flag="--label", source=source))
    if "position" not in roles:
        find_column(names, _NAMES["position"], flag="--position", source=source)
    if "search" not in roles and not {"query", "user"} & roles.keys():
        find_column(names, _NAMES["search"], flag="--search", source=source)
    return roles


def _weights(
    names: Sequence[str], clicks: str, value: Mapping[str, float], source: str
) -> dict[str, float]:
    """The column of each kind of event in `value`: `purchase` may be `purchased`."""
    weights = {}
    for kind, weight in value.items():
        spellings = (kind, f"{kind}d", f"{kind}ed", f"{kind}s")
        found = [column for spelling in spellings for column in named(names, spelling)]
        if plain(kind) in CLICKS:
            found = [clicks]
        if not found:
            raise InputError(
                f"{source} has no column {kind!r} (--value). Its columns are {quoted(names, 20)}."
            )
        weights[found[0]] = weight
    return weights


def _rows(
    table: RankingData, cells: Loaded, roles: Mapping[str, str], weights: Mapping[str, float]
) -> pl.DataFrame:
    def amounts(column: str) -> pl.Series:
        numbers = numbers_of(cells, column).fill_nan(None).fill_null(0)
        wrong = (numbers < 0) | numbers.is_infinite()
        refuse_cells(cells, column, wrong, "a number from 0")
        return numbers

    clicks = amounts(roles["label"])
    refuse_cells(cells, roles["label"], clicks % 1 != 0, "0 or 1 for one showing of an item")
    if "search" not in roles and "user" not in roles:
        need = "0 or 1: with no column of searches (--search), these look like totals"
        refuse_cells(cells, roles["label"], clicks > 1, need)
    reward = (clicks > 0).cast(pl.Float64) * (weights.get(roles["label"], 0) if weights else 1)
    for column in weights.keys() - {roles["label"]}:
        reward += amounts(column) * weights[column]
    columns = {
        "search": table.query_ids.gather(query_of_rows(table.offsets)),
        "position": positions_of(cells, roles["position"]),
        "clicked": (clicks > 0) | (reward > 0),
        "reward": reward,
    }
    columns |= {role: ids_of(cells.frame[roles[role]]) for role in _OF_PAGES if role in roles}
    if table.doc_ids is not None:
        columns["doc"] = table.doc_ids
    if "time" in roles:
        columns["time"] = times_of(cells, roles["time"])
    if "pinned" in roles:
        columns["pinned"] = amounts(roles["pinned"]) > 0
    if "page" in roles and cells.frame[roles["page"]].dtype.is_numeric():
        columns["offset"] = cells.frame[roles["page"]].fill_null(strategy="min")
    return _with_pages(pl.DataFrame(columns), roles)


def _with_pages(rows: pl.DataFrame, roles: Mapping[str, str]) -> pl.DataFrame:
    """A search id may be a number that recurs, so a page is known by all that describes it."""
    key = ["search", *(role for role in _OF_PAGES if role in roles)]
    if "search" in roles:
        # What was joined from a table of clicks is blank on the other rows.
        gaps = [role for role in key if rows[role].has_nulls()]
        rows = rows.with_columns(pl.col(g).fill_null(pl.col(g).max().over("search")) for g in gaps)
    elif "time" in roles:
        key.append("time")
    pages = rows.select(pl.struct(key).hash()).to_series()
    if "offset" in rows.columns:
        parts = rows.select(pl.struct(*key, "offset").hash()).to_series()
        # A column that differs from row to row counts a book's pages, or the like.
        if 2 * parts.n_unique() <= len(rows):
            pages, rows = parts, rows.with_columns(later=pl.col("offset") > pl.col("offset").min())
    is_search_id = "query" in roles and pages.n_unique() == rows["query"].n_unique()
    if is_search_id and "search" not in roles and "doc" not in rows.columns:
        rows = rows.drop("query")
    return rows.with_columns(page=pages)
