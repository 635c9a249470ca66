"""User Behavior Insights exports: events, and perhaps the queries with their results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from rankloop.core.data import Origin
from rankloop.core.errors import InputError
from rankloop.online.events import repairs
from rankloop.online.events.database import among, scratch_database
from rankloop.online.events.kinds import (
    IMPRESSIONS,
    active_codes,
    click_codes,
    codes_of,
    weights_of,
)
from rankloop.online.events.labels import Labels
from rankloop.online.feedback.reading.assembly import Showings, featureless, in_runs
from rankloop.online.feedback.reading.cells import positions_of, times_of
from rankloop.online.feedback.reading.engagement import engage
from rankloop.online.feedback.reading.request import UBI_RESULTS, Request
from rankloop.online.feedback.reading.room import require_room
from rankloop.readers.cells import ids_of
from rankloop.readers.loaded import Loaded
from rankloop.readers.sizes import estimate_rows
from rankloop.readers.tables import Source, name_of, read_batches

_FIELDS = {
    "search": "query_id",
    "query": "user_query",
    "user": "user_id",
    "client": "client_id",
    "surface": "application",
    "doc": "event_attributes.object.object_id",
    "label": "action_name",
    "position": "event_attributes.position.ordinal",
    "time": "timestamp",
}
# Where version 1.0 of the schema puts a field.
_FORMERLY = {
    "user_id": "event_attributes.user_id",
    "event_attributes.position.ordinal": "event_attributes.position.ordinal.index",
}


def read_ubi(sources: Sequence[Source], request: Request) -> Showings:
    name, labels = " and ".join(map(name_of, sources)), Labels("kinds of event")
    require_room(name, request, sum(map(estimate_rows, sources)), of_events=True)
    fields = _FIELDS | dict(request.columns) | {f"by {by}": by for by in request.by}
    records = pl.concat(
        _records(batch, fields, labels)
        for source in sources
        for batch in read_batches(source, skip=lambda name: True)
    )
    kinds = labels.names
    records = records.with_columns(user=_people(records))
    # A field that only clicks carry would part the searches with a click from those without.
    is_act = pl.col("kind").is_in(active_codes(kinds)) & pl.col("results").is_null()
    facts = ["query", "surface", *(f"by {by}" for by in request.by)]
    records = records.with_columns(pl.when(~is_act.fill_null(False)).then(pl.col(facts)))
    for role in (*request.columns, *(f"by {by}" for by in request.by)):
        if not records[role].count():
            what = "query or impression" if role in facts else "record"
            raise InputError(
                f"No {what} of {name} has {fields[role]!r} (--{role.split()[0]}). Give the "
                "field's whole path, as in event_attributes.device."
            )
    searches = records.drop_nulls("search").sort("time", nulls_last=True, maintain_order=True)
    searches = searches.group_by("search").agg(pl.col("time", "user", *facts).drop_nulls().first())
    rows = _shown(records, codes_of(kinds, IMPRESSIONS), name).join(searches, on="search")
    rows = rows.sort("time", "search", "position").with_columns(page=pl.col("search"))
    acts, notes = _acts(records, kinds, request)
    rows, remarks = engage(rows, acts, kinds, request.value)
    kept = {by: rows[f"by {by}"] for by in request.by}
    table = replace(featureless(len(rows), Origin(name)), kept=kept)
    used = [role for role in ("search", "query", "surface", "doc") if rows[role].count()]
    roles = ", ".join(f"{role} = {fields[role]}" for role in used)
    return Showings(*in_runs(rows), table, f"a UBI export, with {roles}", [*notes, *remarks])


def _records(batch: Loaded, fields: Mapping[str, str], labels: Labels) -> pl.DataFrame:
    found = {column.name.removeprefix("_source."): column for column in batch.frame}
    blank = pl.repeat(None, batch.frame.height, dtype=pl.String, eager=True)
    for name, former in _FORMERLY.items():
        if former in found:
            found[name] = ids_of(found.get(name, blank)).fill_null(ids_of(found[former]))
    cells = pl.DataFrame({name: found.get(name, blank) for name in fields.values()})
    batch = replace(batch, frame=cells)
    columns = {role: ids_of(cells[name]) for role, name in fields.items()}
    results = next(
        (found[n] for n in UBI_RESULTS if n in found and found[n].dtype == pl.List), None
    )
    if results is not None and results.explode().dtype.is_nested():
        raise InputError(f"{batch.name}: {results.name!r} must be a list of ids. Correct it.")
    return pl.DataFrame(columns).with_columns(
        kind=labels.encode(columns["label"], batch.name),
        position=positions_of(batch, fields["position"]),
        time=times_of(batch, fields["time"]),
        results=pl.lit(results).cast(pl.List(pl.String)),
    )


def _people(records: pl.DataFrame) -> pl.Expr:
    """A client on which exactly one user signs in is that user throughout."""
    users = pl.col("user").drop_nulls()
    sole = pl.when(pl.col("client").is_not_null() & (users.n_unique().over("client") == 1))
    return pl.coalesce("user", sole.then(users.first().over("client")), "client")


def _shown(records: pl.DataFrame, impressions: Sequence[int], name: str) -> pl.DataFrame:
    """A search's impressions or, if it has none, the results that the engine returned."""
    seen = records.filter(pl.col("kind").is_in(impressions)).sort("time", maintain_order=True)
    seen = seen.select("search", "doc", "position").drop_nulls()
    seen = seen.with_columns(pl.col("position") + (pl.col("position").min() == 0))
    returned = (
        records.filter(pl.col("results").list.len() > 0)
        .select(
            "search", doc="results", position=pl.int_ranges(1, pl.col("results").list.len() + 1)
        )
        .join(seen, on="search", how="anti", maintain_order="left")
        .explode("doc", "position")
        .drop_nulls()
    )
    if seen.is_empty() and returned.is_empty():
        raise InputError(
            f"{name} does not say what was shown. Add the export of ubi_queries, with "
            f"{UBI_RESULTS[0]}, or log an impression with the position of each item."
        )
    # Sorting or filtering a page keeps its query_id. The first order is the ranker's.
    rows = pl.concat((seen, returned)).unique(["search", "position"], keep="first")
    return rows.sort("position").unique(["search", "doc"], keep="first")


def _acts(
    records: pl.DataFrame, kinds: Sequence[str], request: Request
) -> tuple[pl.DataFrame, list[str]]:
    """Events with their searches. An order with none goes to the last click on its item."""
    acts = records.drop_nulls(["kind", "doc"]).select(
        "kind", "time", search_key="search", item_key="doc", user_key="user"
    )
    credited = list(weights_of(kinds, request.value, strict=True))
    notes = []
    if acts.filter(pl.col("kind").is_in(credited))["search_key"].has_nulls():
        with scratch_database() as db:
            db.append("acts", acts)
            orders = f"FROM acts WHERE search_key IS NULL AND {among('kind', credited)}"
            clicks = f"FROM acts WHERE search_key NOTNULL AND {among('kind', click_codes(kinds))}"
            window = request.attribution_seconds
            notes = [repairs.attribute_orders(db, orders, clicks, ["search_key"], window)]
            acts = pl.concat((acts, db.frame("FROM attributed")), how="vertical_relaxed")
    acts = acts.drop_nulls("search_key")
    amount = pl.lit(None, pl.Float64)
    return acts.select("kind", "time", page="search_key", doc="item_key", amount=amount), notes
