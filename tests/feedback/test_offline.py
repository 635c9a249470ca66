import json

import numpy as np
import polars as pl
import pytest

import rankloop as rl
from tests.feedback.logs import CURVE, attraction, click_table


def means(result, system=1):
    return {name: value.mean for name, value in result.systems[system].metrics.items()}


def by_hand(scores, **more):
    """Twenty searches of three items. Half click the last item, and a quarter the first."""
    clicks = [[0, 0, 1]] * 10 + [[1, 0, 0]] * 5 + [[0, 0, 0]] * 5
    columns = {
        "search_id": np.arange(20).repeat(3),
        "doc_id": [*"abc"] * 20,
        "position": [1, 2, 3] * 20,
    }
    columns |= {"clicked": np.ravel(clicks), "score": scores * 20}
    table = pl.DataFrame(columns | {name: cells * 20 for name, cells in more.items()})
    return rl.evaluate(table, propensities=[1, 0.5, 0.25], metrics=["clicks", "dcg@2", "ndcg"])


def test_worked_examples():
    result = by_hand([1, 2, 3])
    assert means(result, 0) == pytest.approx({"clicks": 0.75, "dcg@2": 0.25, "ndcg": 25 / 45})
    assert means(result) == pytest.approx({"clicks": 41.25 / 20, "dcg@2": 2, "ndcg": 42.5 / 45})
    assert means(by_hand([1, 2, 2]))["clicks"] == pytest.approx((40 * 0.75 + 5 * 0.25) / 20)
    assert means(by_hand([1, 2, 3], pinned=[1, 0, 0]))["clicks"] == pytest.approx(
        (5 + 40 * 0.5) / 20
    )
    assert result.per_query.filter(system="score")["ndcg"].mean() == pytest.approx(42.5 / 45)
    assert result.comparisons[0].decision == "undecided" and "too few" in result.warnings[0]
    same = by_hand([3, 2, 1]).comparisons[0]
    assert (same.difference, same.p_value, same.decision) == (0, 1, "undecided")


def test_the_interval_covers_the_truth_only_with_the_curves_error():
    items = click_table(3000).select("query", "good").unique()
    place = pl.col("good").rank(descending=True).over("query")
    worth = attraction(pl.col("good"))
    truth = items.select(
        clicks=(worth / place).sum() / 60, ndcg=(worth / (place + 1).log(2)).sum() / worth.sum()
    ).row(0, named=True)
    covered, covered_as_exact = [], []
    for seed in range(80):
        table = click_table(3000, seed, shake=0.25).select(pl.exclude("old", "good"), score="good")
        measured = rl.evaluate(table, metrics=list(truth))
        curve = measured.curves[0].examination
        as_exact = rl.evaluate(table, metrics=list(truth), propensities=curve)
        for result, tally in ((measured, covered), (as_exact, covered_as_exact)):
            found = result.systems[1].metrics
            tally.append(
                [found[name].low <= value <= found[name].high for name, value in truth.items()]
            )
    assert np.mean(covered, axis=0).min() >= 0.88 and np.mean(covered) < 1
    assert np.mean(covered_as_exact, axis=0)[0] < np.mean(covered, axis=0)[0] - 0.08


def test_a_user_who_repeats_a_search_is_no_more_evidence():
    table = click_table(1000)
    copies = [table.with_columns(pl.col("search_id") + f"-{copy}") for copy in range(4)]
    once, often = (rl.evaluate(t, score="good").comparisons[0] for t in (table, pl.concat(copies)))
    assert (often.low, often.high) == pytest.approx((once.low, once.high), rel=1e-3)


def test_the_command_compares_with_the_logged_order(cli, tmp_path):
    log, curve, saved = tmp_path / "log.csv", tmp_path / "curve.csv", tmp_path / "clicks.json"
    table = click_table().with_columns(score="good", device=pl.col("user_id") % 2)
    table.write_csv(log)
    result = cli.json("evaluate", log, "--by", "device", "--report", tmp_path / "page.html")
    assert [system["name"] for system in result["systems"]] == ["logged order", "score"]
    assert list(result["systems"][0]["metrics"]) == ["clicks", "ndcg@10", "ndcg@5"]
    test = result["comparisons"][0]
    assert (test["control"], test["decision"]) == ("logged order", "treatment")
    assert sum(part["queries"] for part in result["slices"]) == result["queries"] == 4000
    assert "reorderings of the items that were shown" in (tmp_path / "page.html").read_text()
    assert (
        cli.json("evaluate", log, "--position", "position", "--score", "score")["comparisons"][0]
        == test
    )

    saved.write_text(json.dumps(cli.json("clicks", log, "--curve", curve)))
    for file in (curve, saved):
        given = cli.json("evaluate", log, "--propensities", file)["comparisons"][0]
        assert given["difference"] == pytest.approx(test["difference"])
        assert given["low"] < test["low"]
    assert "--ignore position" in cli.refusal("evaluate", log, "--metric", "map")
    plain = cli.json("evaluate", log, "--ignore", "position", "--query", "search_id")
    assert plain["convention"] == "rankloop"


def test_an_array_follows_the_tables_rows():
    table = click_table(1500).sample(fraction=1, shuffle=True, seed=0)
    column, array = rl.evaluate(table, score="good"), rl.evaluate(table, table["good"].to_numpy())
    assert means(array) == pytest.approx(means(column))


def test_positions_below_a_given_curve_keep_their_places():
    table = click_table(1500)
    cut = rl.evaluate(table, score="good", propensities=CURVE[:4])
    top = rl.evaluate(table.filter(pl.col("position") <= 4), score="good", propensities=CURVE)
    below = table.filter(pl.col("position") > 4)["clicked"].sum() / 1500
    assert means(cut) == pytest.approx(means(top) | {"clicks": means(top)["clicks"] + below})
    assert "below position 4" in cut.warnings[0]


def test_clicks_are_not_promised_where_users_stop_at_their_first():
    table = click_table(shake=3, curve=np.ones(6))
    table = table.with_columns(
        pl.col("clicked") * (pl.col("clicked").cum_sum().over("search_id") == 1)
    )
    result = rl.evaluate(table, score="good")
    assert "clicks" not in means(result) and "first click" in result.warnings[0]
    assert "first click" in rl.clicks(table).warnings[-1]
    assert not rl.evaluate(click_table(), score="good").warnings
