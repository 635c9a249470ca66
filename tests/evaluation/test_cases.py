"""Awkward tables, against values worked out by hand."""

import numpy as np
import polars as pl
import pytest

import rankloop as rl


def ndcg5(result):
    return pytest.approx(result["systems"][0]["metrics"]["ndcg@5"]["mean"], abs=5e-7)


def by_query(result, metric="ndcg@5"):
    return dict(result.per_query.select("query", metric).iter_rows())


@pytest.mark.parametrize(
    ("file", "options", "expected", "queries", "skipped"),
    [
        ("scattered_queries.csv", [], 0.909927, 4, 0),
        ("ids_are_text.csv", [], 0.908813, 6, 0),
        ("tied_scores.csv", [], 0.520347, 3, 0),
        ("no_relevant_or_single.csv", [], 0.736722, 3, 3),
        ("no_relevant_or_single.csv", ["--convention", "lightgbm"], 0.868361, 6, 0),
        ("fractional_negative_labels.csv", [], 0.500439, 3, 1),
        ("labels_above_30.csv", ["--score", "bm25"], 0.953493, 8, 0),
        ("rank_is_position.csv", ["--label-kind", "position"], 0.894068, 5, 0),
        ("rank_is_position.csv", ["--label-kind", "grade"], 0.275821, 5, 0),
        ("saved_index.csv", ["--score", "bm25"], 0.949117, 8, 0),
        ("sparse.letor", ["--score", "1"], 0.774323, 3, 0),
    ],
)
def test_case(cli, cases, file, options, expected, queries, skipped):
    result = cli.json("evaluate", cases / file, *options)
    assert ndcg5(result) == expected
    assert (result["queries"], result["skipped_queries"]) == (queries, skipped)


@pytest.mark.parametrize("seed", range(3))
def test_neither_row_order_nor_document_ids_break_a_tie(cases, seed):
    table = pl.read_csv(cases / "tied_scores.csv").sample(fraction=1, shuffle=True, seed=seed)
    result = rl.evaluate(table.with_columns(pl.col("doc_id").shuffle(seed)))
    expected = {"flat": 0.493282, "top": 0.705496, "edge": 0.362263}
    assert by_query(result) == pytest.approx(expected, abs=5e-7)


def test_a_convention_that_profits_from_ties_is_called_out(cases):
    fair = rl.evaluate(cases / "tied_scores.csv", metrics="ndcg@5")
    result = rl.evaluate(cases / "tied_scores.csv", metrics="ndcg@5", convention="lightgbm")
    assert fair.warnings == ()
    assert "it is 0.5203" in result.warnings[0]


def test_negative_labels_are_reported(cli, cases):
    negative = (pl.read_csv(cases / "fractional_negative_labels.csv")["label"] < 0).sum()
    text = cli("evaluate", cases / "fractional_negative_labels.csv").stdout
    assert f"{negative} negative labels counted as 0 gain" in text


def test_a_rank_that_may_be_a_position_is_a_question(cli, cases):
    assert "--label-kind position" in cli.refusal("evaluate", cases / "rank_is_position.csv")


def test_a_big_query_is_not_split():
    i = np.arange(12_200)
    table = pl.DataFrame(
        {
            "query_id": ["big" if n < 12_000 else f"q{n // 10}" for n in i],
            "label": i % 4,
            "f2": 7919 * i % 12_007,
        }
    )
    result = rl.evaluate(table, score="f2")
    assert result.queries == 21
    assert by_query(result)["big"] == pytest.approx(0.039610, abs=5e-7)
    assert ndcg5(result.to_dict()) == 0.476396


def test_repeats_in_trec_files_count_once(cases):
    result = rl.evaluate(
        qrels=cases / "duplicates.qrels", run=cases / "duplicates.run", convention="rankloop"
    )
    assert by_query(result) == pytest.approx({"1": 0.365246, "2": 0.659002, "3": 0}, abs=5e-7)
    assert ndcg5(result.to_dict()) == 0.341416
    assert (result.queries, result.skipped_queries) == (3, 1)
    notes = " ".join(result.notes)
    assert "2 repeated results" in notes
    assert "1 repeated judgment " in notes
