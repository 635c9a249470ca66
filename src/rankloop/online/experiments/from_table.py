"""Staging a flat table or a UBI export."""

from collections.abc import Callable, Mapping, Sequence

from rankloop.core.errors import InputError, quoted
from rankloop.online.events import repairs
from rankloop.online.events.database import Database, among, lookup
from rankloop.online.events.kinds import (
    IMPRESSIONS,
    click_codes,
    codes_of,
    describe_weights,
    weights_of,
)
from rankloop.online.events.table_log import TableLog
from rankloop.online.experiments import checks
from rankloop.online.experiments.checks import Check
from rankloop.online.experiments.lineup import choose_lineup, find_label, stray_labels
from rankloop.online.experiments.settings import Settings
from rankloop.online.experiments.totals import Staged, sampling_step
from rankloop.readers.columns import plain
from rankloop.readers.tables import Source

_TIMES = "Write times like 2025-01-31T09:30:00Z."
_COLUMNS = {
    **dict.fromkeys(("user_key", "client_key", "search_key", "item_key"), "UBIGINT"),
    **dict.fromkeys(("team_code", "variant_code", "kind_code", "by_code"), "SMALLINT"),
    **{"experiment_code": "SMALLINT", "amount": "DOUBLE", "position": "INTEGER", "time": "BIGINT"},
}


def stage_tables(db: Database, sources: Sequence[Source], settings: Settings) -> Staged:
    given = {**settings.columns, **({"by": settings.by} if settings.by else {})}
    log = TableLog(
        db,
        sources,
        given,
        stage=settings.stage,
        per_event=settings.per_event,
        metrics=_mentioned(settings),
    )
    is_ab = log.stage == "ab"
    if not is_ab and (settings.metrics or settings.guardrails or settings.covariates):
        raise InputError(
            f"{log.name} is an interleaving log, and metrics are for A/B tests. "
            "Choose what earns credit with --reward or --value."
        )
    if settings.value and "kind" not in log.roles:
        raise InputError(
            f"--value weighs kinds of event, and {log.name} has no column of them. Name it with "
            "--kind" + (", and add --per-event." if log.layout == "users" else ".")
        )
    found = _clean(db, log, settings)
    noun = "variant" if is_ab else "team"
    rankers, codes, said, about_labels = _lineup(db, log, noun, settings)
    kinds = log.labels["kind"].names
    weights = weights_of(kinds, settings.value, strict=True)
    used = ", ".join(f"{column!r} as {role}" for role, column in log.roles.items())
    notes = [*log.notes, f"Used {used}.", *said]
    if kinds and (not is_ab or settings.value):
        notes.append(describe_weights(kinds, weights))
    if log.clock.problem:
        notes.append(f"{log.clock.problem}, so times are not used.")
    has_pages, taken = False, {*log.roles.values(), *log.numbers}
    if is_ab:
        _stage_arms(db, log, codes)
    else:
        notes += _fill_teams(db, log, weights, settings)
        if (
            "reward" in log.roles
            and not kinds
            and (blank := db.count("acts WHERE amount IS NULL AND team_code >= 0"))
        ):
            notes.append(f"Took a blank reward as 1 in {checks.counted(blank, 'row')}.")
        has_pages = _stage_credit(db, log, weights, codes)
    return Staged(
        name=log.name,
        stage=log.stage,
        settings=settings,
        rankers=rankers,
        slices=log.labels["by"].names,
        checks=[*found, *about_labels],
        notes=notes,
        has_pages=has_pages,
        per_event=log.layout != "users",
        kinds=kinds,
        weights=weights,
        numbers=log.numbers,
        other_columns=[] if log.ubi else [c for c in log.names if c not in taken],
        one_user_in=sampling_step(db.count("raw")),
        has_searches="search" in log.roles,
    )


def _mentioned(settings: Settings) -> Callable[[str], bool] | None:
    """Whether the settings may mean a column. None if they name no metric, and so mean all."""
    if not settings.metrics:
        return None
    specs = [*settings.metrics, *settings.guardrails, *settings.covariates]
    sides = [side for spec in specs for side in (spec, *spec.split("="))]
    names = {plain(name) for side in sides for name in (side, *side.split("/"))}
    return lambda column: plain(column) in names


def _clean(db: Database, log: TableLog, settings: Settings) -> list[Check]:
    """Make `acts`: one copy of each row of the experiment that has a user, with every column."""
    present = set(db.connection.table("raw").columns)
    absent = [f", CAST(NULL AS {kind}) AS {c}" for c, kind in _COLUMNS.items() if c not in present]
    time = "CAST(NULL AS BIGINT)" if log.clock.problem else log.clock.column
    user, owners = "user_key", ""
    if log.ubi and "client_key" in present:
        # Someone who signs in later is still one person.
        user, owners = (
            "coalesce(user_key, owner, client_key)",
            "LEFT JOIN owners USING (client_key)",
        )
    db.run(f"""
        CREATE VIEW filled AS SELECT *{"".join(absent)} FROM raw;
        CREATE VIEW owners AS SELECT client_key, min(user_key) AS owner FROM filled
        GROUP BY 1 HAVING min(user_key) = max(user_key);
        CREATE VIEW named AS SELECT filled.* REPLACE ({user} AS user_key, {time} AS time)
        FROM filled {owners} WHERE {_in_experiment(log, settings)};
        CREATE VIEW known AS FROM named WHERE user_key IS NOT NULL
    """)
    filled = "coalesce(team_code, variant_code, kind_code) IS NOT NULL"
    userless = db.count(f"named WHERE user_key IS NULL AND {filled}")
    found = [checks.left_out("user_ids", userless, "row", "with no user", "")] if userless else []
    if log.labels["kind"].names and log.layout == "interleaving":
        blank = db.count("known WHERE kind_code IS NULL AND team_code IS NOT NULL")
        found += [checks.left_out("kinds", blank, "row", "with no kind", "")] if blank else []
    if log.layout == "users":
        copies = repairs.deduplicate(db, "known", "copy_key", "place", "acts")
        return [checks.left_out("duplicates", copies, "exact copy", "", "No row repeats."), *found]
    if "event_id_key" not in present:
        db.run("CREATE VIEW acts AS FROM known")
        return found
    order = "time, hash(user_key, search_key, item_key, kind_code, team_code, amount)"
    copies = repairs.deduplicate(db, "known", "event_id_key", order, "acts")
    return [checks.duplicates(copies), *found]


def _in_experiment(log: TableLog, settings: Settings) -> str:
    names = log.labels["experiment"].names
    if settings.experiment is not None and "experiment" in log.roles:
        code = names.index(find_label(names, settings.experiment, "--experiment", log.name))
        return f"coalesce(experiment_code, {code}) = {code}"
    if settings.experiment is not None:
        raise InputError(f"{log.name} has no column 'experiment'. Leave out --experiment.")
    if len(names) > 1 and log.roles["experiment"] != log.roles.get("by"):
        raise InputError(
            f"{log.name} holds the experiments {quoted(names, 20)}. Choose one with --experiment."
        )
    return "true"


def _lineup(
    db: Database, log: TableLog, noun: str, settings: Settings
) -> tuple[list[str], list[int], list[str], list[Check]]:
    """The rankers and their codes, with notes and checks."""
    names = log.labels[noun].names
    counts = dict(db.rows(f"SELECT {noun}_code, count(*) FROM acts GROUP BY 1"))
    if not counts:
        raise InputError(f"{log.name} has no row with a user in {log.roles['user']!r}.")
    blank = counts.pop(None, 0)
    rows = {names[code]: count for code, count in sorted(counts.items())}
    if noun == "team":
        # A robot's rows must not make other teams look rare.
        sql = "SELECT team_code, count(DISTINCT user_key) FROM acts WHERE team_code >= 0 GROUP BY 1"
        uneven = rows and max(rows.values()) > 10 * min(rows.values())
        sizes = {names[code]: count for code, count in db.rows(sql)} if uneven else rows
    else:
        sizes = rows
    strays = stray_labels(sizes, 10 if noun == "team" else 100, settings)
    rankers, notes = choose_lineup([n for n in rows if n not in strays], settings, noun, log.name)
    found = [checks.unknown_labels({n: rows[n] for n in sorted(strays)}, noun, sum(rows.values()))]
    if noun == "team":
        found += checks.absent_teams({name: sizes[name] for name in rankers})
    elif blank and log.layout == "users":
        found.append(checks.left_out("variants", blank, "row", "with no variant", ""))
    return rankers, [names.index(name) for name in rankers], notes, found


def _fill_teams(
    db: Database, log: TableLog, weights: Mapping[int, float], settings: Settings
) -> list[str]:
    """Make `teamed`: `acts`, with the teams that other rows tell."""
    kinds, source = log.labels["kind"].names, "acts"
    if log.ubi and "item" in log.roles:
        db.run("""
            CREATE VIEW told AS SELECT a.* REPLACE (coalesce(a.team_code, team) AS team_code)
            FROM acts a LEFT JOIN (
                SELECT search_key, item_key, min(team_code) AS team FROM acts
                GROUP BY ALL HAVING min(team_code) = max(team_code)
            ) USING (search_key, item_key)
        """)
        source = "told"
    is_order = "search_key IS NULL AND team_code IS NULL AND item_key IS NOT NULL"
    if kinds:
        is_order += f" AND {among('kind_code', weights)}"
    if "search" not in log.roles:
        # Then only its kind tells an order from a click on an item that earns no credit.
        is_order += f" AND NOT {among('kind_code', click_codes(kinds))} AND kind_code IS NOT NULL"
    if "item" not in log.roles or not db.count(f"{source} WHERE {is_order}"):
        db.run(f"CREATE VIEW teamed AS FROM {source}")
        return []
    if log.clock.problem or "time" not in log.roles:
        raise InputError(
            f"{log.clock.problem or f'{log.name} has no column of times (--time)'}, and orders "
            f"need times to be tied to clicks. {_TIMES}"
        )
    is_click = among("kind_code", click_codes(kinds)) if kinds else "true"
    note = repairs.attribute_orders(
        db,
        f"FROM {source} WHERE {is_order}",
        f"FROM {source} WHERE {is_click} AND NOT ({is_order})",
        ["team_code", "position", "by_code"],
        settings.attribution_seconds,
    )
    db.run(f"CREATE VIEW teamed AS FROM {source} UNION ALL FROM attributed")
    return [note]


def _stage_credit(
    db: Database, log: TableLog, weights: Mapping[int, float], codes: Sequence[int]
) -> bool:
    """Returns whether the pages shown are logged too."""
    kinds = log.labels["kind"].names
    weight = f"coalesce({lookup('kind_code', dict(weights), 'DOUBLE')}, 0)" if kinds else "1e0"
    credits = ", ".join(
        f"CASE WHEN team_code = {code} THEN 1e0 ELSE 0e0 END AS credit_{n}"
        for n, code in enumerate(codes)
    )
    shown = f"{among('kind_code', codes_of(kinds, IMPRESSIONS))} AND position IS NOT NULL"
    # How far down impressions go may depend on whose items came first, but the top is always seen.
    db.run(f"""
        CREATE VIEW engagements AS SELECT user_key, by_code AS slice, time, position,
            {weight} * coalesce(amount, 1) AS reward, false AS stray, {credits} FROM teamed;
        CREATE VIEW places AS SELECT user_key, position, {credits} FROM acts WHERE {shown};
        CREATE VIEW showings AS FROM places WHERE position = (SELECT min(position) FROM places)
    """)
    return db.count("places WHERE credit_0 + credit_1 > 0") > 0


def _stage_arms(db: Database, log: TableLog, codes: Sequence[int]) -> None:
    arm = lookup("variant_code", {code: n for n, code in enumerate(codes)}, "INTEGER")
    searches = "count(DISTINCT search_key)" if "search" in log.roles else "NULL"
    numbers = "".join(f", number_{n}" for n in range(len(log.numbers)))
    is_row = log.layout == "users"
    if log.clock.problem and ("by" in log.roles or db.count("acts WHERE variant_code IS NULL")):
        raise InputError(
            f"{log.clock.problem}, and times must tell when each user joined the test. {_TIMES}"
        )
    db.run(f"""
        CREATE VIEW exposures AS
        SELECT user_key, {arm} AS arm, min(time) AS time, max(time) AS last,
            {searches} AS searches,
            coalesce(min_by(by_code, time), min(by_code)) AS slice
        FROM acts WHERE arm IS NOT NULL GROUP BY user_key, arm;
        CREATE VIEW outcomes AS SELECT user_key, time, kind_code AS kind, amount, false AS stray,
            CASE WHEN variant_code IS NOT NULL THEN {arm} IS NOT NULL {"ELSE false" * is_row} END
            AS in_test {numbers}
        FROM acts
    """)
    if is_row and (
        repeats := db.rows(f"""
            SELECT min(place), max(place), count(*) OVER () FROM acts WHERE {arm} IS NOT NULL
            GROUP BY user_key, variant_code HAVING count(*) > 1 ORDER BY 1 LIMIT 1
        """)
    ):
        first, last, users = repeats[0]
        raise InputError(
            f"{log.name} has several different rows for {checks.counted(users, 'user')}, such as "
            f"{log.unit}s {first} and {last}. If rows are events or days, add --per-event, which "
            "sums each user's rows."
        )
