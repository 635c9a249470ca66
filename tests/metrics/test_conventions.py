"""Each convention against its own tool, on queries with ties and with nothing relevant."""

import itertools
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from rankloop import InputError
from rankloop.core.data import offsets_of, query_of_rows
from rankloop.ranking.metrics import Judgments, measure, per_query

CUTS = [1, 3, 10, 1000]


@pytest.fixture(scope="module", params=["tied", "untied", "tied in float32"])
def table(request):
    random = np.random.default_rng(7)
    offsets = offsets_of([*random.integers(2, 30, 40), 600])
    query = query_of_rows(offsets)
    labels = random.choice(5, len(query), p=[0.6, 0.2, 0.1, 0.05, 0.05]) * (query % 7 > 0)
    scores = 10 + labels / 2 + random.normal(size=len(query))
    if request.param != "untied":
        scores = np.where(query % 5 > 0, scores.round(), 1.0)
    if request.param == "tied in float32":
        scores += random.random(len(query)) * 1e-9
    docs = pl.Series([f"d{number}" for number in random.permutation(len(query))])

    def ours(metric, convention, labels=labels):
        return measure(scores, Judgments(labels, offsets, convention, doc_ids=docs), [metric])[
            metric
        ]

    lists = [slice(start, end) for start, end in itertools.pairwise(offsets)]
    return SimpleNamespace(
        scores=scores,
        labels=labels,
        query=query,
        offsets=offsets,
        docs=docs,
        lists=lists,
        ours=ours,
    )


def close(value):
    return pytest.approx(value, abs=1e-6)


def test_lightgbm(table):
    import lightgbm

    settings = {
        "objective": "lambdarank",
        "metric": ["ndcg", "map"],
        "eval_at": CUTS,
        "verbose": -1,
    }
    rows = lightgbm.Dataset(
        table.query[:, None], table.labels, group=np.diff(table.offsets), init_score=table.scores
    )
    theirs = {result[1]: result[2] for result in lightgbm.Booster(settings, rows).eval_train()}
    assert len(theirs) == 2 * len(CUTS)
    assert {name: table.ours(name, "lightgbm").mean() for name in theirs} == close(theirs)


@pytest.mark.parametrize("kind", ["ndcg", "map", "precision"])
def test_xgboost(table, kind):
    xgboost = pytest.importorskip("xgboost")
    labels = table.labels if kind == "ndcg" else table.labels.clip(max=1)
    rows = xgboost.DMatrix(table.query[:, None], labels, qid=table.query, base_margin=table.scores)
    names = [f"{kind}@{k}" for k in CUTS]
    settings = {"objective": "rank:ndcg", "eval_metric": [n.replace("cision", "") for n in names]}
    if kind != "precision":
        # With no cut, XGBoost looks at the top 32.
        names.append(f"{kind}@32")
        settings["eval_metric"].append(kind)
    line = xgboost.Booster(settings, [rows]).eval(rows)
    theirs = [float(cell.split(":")[1]) for cell in line.split("\t")[1:]]
    assert [table.ours(name, "xgboost").mean() for name in names] == close(theirs)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("ndcg", "NDCG"),
        ("map", "MAP"),
        ("mrr", "MRR"),
        ("err", "ERR"),
        ("precision", "PrecisionAt"),
        ("recall", "RecallAt"),
    ],
)
def test_catboost(table, kind, name):
    utils = pytest.importorskip("catboost.utils")
    labels = table.labels if kind == "ndcg" else table.labels / 4
    for k in CUTS:
        (theirs,) = utils.eval_metric(labels, table.scores, f"{name}:top={k}", group_id=table.query)
        assert table.ours(f"{kind}@{k}", "catboost", labels).mean() == close(theirs), k


@pytest.mark.filterwarnings("ignore:No positive class")
def test_sklearn(table):
    from sklearn.metrics import average_precision_score, ndcg_score

    lists = [(table.labels[rows], table.scores[rows]) for rows in table.lists]
    for name, k in [("ndcg@1", 1), ("ndcg@5", 5), ("ndcg", None)]:
        theirs = [ndcg_score([labels], [scores], k=k) for labels, scores in lists]
        assert table.ours(name, "sklearn") == close(theirs)
    theirs = [average_precision_score(labels > 0, scores) for labels, scores in lists]
    assert table.ours("map", "sklearn") == close(theirs)


def test_pytrec_eval(table):
    pytrec_eval = pytest.importorskip("pytrec_eval")
    names = {"ndcg": "ndcg", "map": "map", "mrr": "recip_rank"}
    kinds = {"ndcg": "ndcg_cut", "map": "map_cut", "precision": "P", "recall": "recall"}
    names |= {f"{kind}@{k}": f"{name}_{k}" for kind, name in kinds.items() for k in CUTS}
    qrels, run = (
        {
            str(query): dict(zip(table.docs[rows], values[rows].tolist(), strict=True))
            for query, rows in enumerate(table.lists)
        }
        for values in (table.labels, table.scores)
    )
    theirs = pytrec_eval.RelevanceEvaluator(qrels, set(names.values())).evaluate(run)
    for ours, name in names.items():
        assert table.ours(ours, "trec") == close([theirs[query][name] for query in qrels]), ours


def test_trec_needs_document_ids_only_for_ties():
    assert per_query([2, 1], [0, 1], [0, 2], ["mrr"], "trec")["mrr"] == close([0.5])
    with pytest.raises(InputError, match="--doc"):
        per_query([1, 1], [0, 1], [0, 2], ["mrr"], "trec")
