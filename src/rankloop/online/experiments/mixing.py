"""Whether a table's teams were really interleaved: then the same people engage with several.

A table of engagements does not say which rankers made each page. If it holds an A/B test, or a
separate pair for each candidate, the team that was shown most would seem to be preferred.
"""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import polars as pl

from rankloop.online.events.database import Database, among
from rankloop.online.experiments.checks import Check
from rankloop.online.experiments.totals import sampled

_SAMPLED_ROWS = 50_000
# Lasting tastes keep teams somewhat apart too, so only a wide gap counts.
_FEWEST_EXPECTED, _GAP = 30, 10


def teams_meet(db: Database, teams: Mapping[int, str], height: int) -> Check:
    """`teams` are all of the table's, by code: one that is not compared still affects the rest."""
    step = height // _SAMPLED_ROWS + 1
    rows = db.frame(f"""
        SELECT user_key, search_key, team_code AS team, coalesce(kind_code, -1) AS kind FROM acts
        WHERE {among("team_code", teams)} AND {sampled(step)}
    """)
    # A click and the order that follows it are one choice, so only one kind is counted.
    rows = rows.filter(pl.col("kind") == pl.col("kind").mode().min())
    met = _meetings(rows, pl.col("user_key"))
    # Each search may have had its own pair. Where no search has two teams, rows merely repeat.
    searches = rows.drop_nulls("search_key")
    in_searches = _meetings(searches, pl.struct("user_key", "search_key").hash())
    if any(in_searches.values()):
        met |= {pair: False for pair, meets in in_searches.items() if not meets}
    apart = [(teams[one], teams[other]) for (one, other), meets in met.items() if not meets]
    if not apart:
        return Check("teams_meet", True, "Nothing shows that the teams were on separate pages.")
    message = (
        f"Engagements with {apart[0][0]!r} and with {apart[0][1]!r} hardly ever come together, so "
        "they did not share pages. If each user had one ranker, this is an A/B test: use --variant "
        "and --per-event. If there were several interleavings, name each in a column 'experiment'."
    )
    return Check("teams_meet", False, message, True)


def _meetings(rows: pl.DataFrame, unit: pl.Expr) -> dict[tuple[int, int], bool]:
    """For each pair that chance would often bring into one unit, whether it does come together."""
    counts = rows.group_by(unit.alias("unit"), "team").len()
    if counts.is_empty():
        return {}
    totals = counts.group_by("unit").agg(pl.sum("len"))["len"].to_numpy()
    sizes, units = np.unique(totals, return_counts=True)
    within = counts.with_columns(pl.col("len") / pl.sum("len").over("unit") / len(totals))
    shares = dict(within.group_by("team").agg(pl.sum("len")).sort("team").rows())
    pairs = counts.join(counts, on="unit").group_by("team", "team_right").len()
    seen, met = {(one, other): n for one, other, n in pairs.rows()}, {}
    for (one, p), (other, q) in combinations(shares.items(), 2):
        expected = units @ (1 - (1 - p) ** sizes - (1 - q) ** sizes + max(1 - p - q, 0) ** sizes)
        if expected >= _FEWEST_EXPECTED:
            met[one, other] = bool(_GAP * seen.get((one, other), 0) > expected)
    return met
