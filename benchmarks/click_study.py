"""Learning from simulated users' clicks on real labelled data: the figures of docs/click-study.md.

Two weak rankers are interleaved on a fold's training queries. Models that learnt from the log are
then measured on the true labels of the fold's test queries, which no user asked.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import rankloop as rl
from benchmarks.harness import print_table
from benchmarks.ltr_sets import fold
from rankloop.core.data import take_queries
from rankloop.core.stats import estimate
from rankloop.online.simulation.catalogue import catalogue_of
from rankloop.online.simulation.merging import merge_pages
from rankloop.online.simulation.users import PAGE, USER_MODELS, browse, plan_visits
from rankloop.ranking.metrics import per_query

SETS, SEEDS = ("MQ2008", "Yahoo sample"), range(5)
USERS_A_QUERY, DAYS = 20, 14
TRUE_CURVE = 1 / np.arange(1, PAGE + 1)
REPEATS, COVERAGE_USERS, MERGES_A_QUERY = {"pbm": 300, "cascade": 40}, 2000, 50
MODELS = ("logging ranker", "raw clicks", "corrected", "true labels")


def weak_rankers(train, valid, seed):
    """Linear models of one in a hundred training queries, and at least three."""
    spans = np.maximum.reduceat(train.labels, train.offsets[:-1])
    spans -= np.minimum.reduceat(train.labels, train.offsets[:-1])
    count = max(3, round(train.queries / 100))
    chosen = np.random.default_rng(seed).choice(np.flatnonzero(spans), (2, count), replace=False)
    return {
        name: rl.train(take_queries(train, queries), test=valid, ranker="linear")
        for name, queries in zip(("old", "other"), chosen, strict=True)
    }


def ndcg(model, data):
    scores = model.score(data.features[:, [data.schema.names.index(n) for n in model.features]])
    values = per_query(scores, data.labels, data.offsets, ["ndcg@5"])["ndcg@5"]
    return values[~np.isnan(values)]


def learn(train, valid, test, seed, user_models):
    """For each user model, the measured curve and each model's NDCG@5 on each test query."""
    weak = weak_rankers(train, valid, seed)
    taught = rl.train(train, test=valid, seed=seed)
    for users in user_models:
        with tempfile.TemporaryDirectory() as scratch:
            log = Path(scratch) / "log"
            rl.simulate(
                train, weak, out=log, log_features=True, stage="interleaving", user_model=users,
                users=USERS_A_QUERY * train.queries, days=DAYS, bias_audit=False, seed=seed,
            )  # fmt: skip
            raw, corrected = (rl.train(log, propensities=p, seed=seed) for p in ("none", None))
            clicks = rl.clicks(log)
        models = dict(zip(MODELS, (weak["old"], raw, corrected, taught), strict=True))
        yield users, clicks, {name: ndcg(model, test) for name, model in models.items()}


def learning_tables(name):
    runs = {"pbm": [], "cascade": []}
    for seed in SEEDS:
        for users, clicks, scores in learn(*fold(name, seed, seed), seed, runs):
            runs[users].append((clicks, scores))
    for users, results in runs.items():
        rows = []
        for seed, (clicks, scores) in zip(SEEDS, results, strict=True):
            curve = np.array(clicks.examination)
            error = np.abs(curve - TRUE_CURVE[: len(curve)]).max()
            found = f"{error:.3f}" if users == "pbm" else ", ".join(f"{v:.2f}" for v in curve[1::4])
            means = [f"{scores[model].mean():.4f}" for model in MODELS]
            rows.append([seed, f"{clicks.searches:,}", len(curve), found, *means])
        pooled = {model: np.concatenate([run[1][model] for run in results]) for model in MODELS}
        rows.append(["all", "", "", "", *(f"{pooled[model].mean():.4f}" for model in MODELS)])
        curve = "largest error of the curve" if users == "pbm" else "curve at 2, 6, 10"
        header = ["seed", "searches", "positions known", curve, *MODELS]
        print_table(f"{name}, {users} users: NDCG@5", header, rows)
        gain, gap = (estimate(pooled[model] - pooled["raw clicks"]) for model in MODELS[2:])
        print(
            f"\nOver raw clicks, the correction gains {gain.text('+.4f')} and the true labels "
            f"{gap.text('+.4f')}: {gain.mean / gap.mean:.0%} of the gap is closed.",
            flush=True,
        )


def coverage_table():
    """Each repeat has new users. The truth is what they all click when shown the new order."""
    train, valid, _ = fold("MQ2008", 0, 0)
    weak = weak_rankers(train, valid, 0)
    new = rl.train(valid, test=train, ranker="linear")
    scores = {
        name: model.score(train)[np.argsort(np.argsort(train.input_rows))]
        for name, model in (weak | {"new": new}).items()
    }
    catalogue = catalogue_of(train, scores, np.random.default_rng(0))
    queries = np.arange(train.queries).repeat(MERGES_A_QUERY)
    seeds = list(map(str, range(len(queries))))
    merges = merge_pages(catalogue, list(weak), "competitive-pairs", queries, seeds).rows
    rows = []
    for users, repeats in REPEATS.items():
        runs = [_repeat(catalogue, merges, scores["new"], users, seed) for seed in range(repeats)]
        for figure in ("clicks a search", "gain over the logged order"):
            real, value, low, high = np.array([run[figure] for run in runs]).T
            covered = np.mean((low <= real.mean()) & (real.mean() <= high))
            sizes = [f"{x:.4f}" for x in (real.mean(), value.mean(), np.mean(high - low) / 2)]
            rows.append([users, figure, repeats, *sizes, f"{covered:.1%}"])
    header = ["users", "figure", "logs", "truth", "mean estimate", "mean margin", "covered"]
    print_table("The offline estimate's 95% interval", header, rows)


def _repeat(catalogue, merges, scores, users, seed):
    rng = np.random.default_rng([seed, 8])
    visits = plan_visits(COVERAGE_USERS, DAYS, catalogue.queries, rng)
    pages = merges[
        visits.query * MERGES_A_QUERY + rng.integers(MERGES_A_QUERY, size=len(visits.user))
    ]
    did = browse(visits, pages, catalogue.appeal, USER_MODELS[users])
    clicked = np.zeros(pages.shape, bool)
    clicked[did.search, did.position] = True
    search, place = np.nonzero((pages >= 0) & did.made[:, None])
    log = pl.DataFrame(
        {
            "search_id": search,
            "user_id": visits.user[search],
            "query": visits.query[search],
            "doc_id": pages[search, place],
            "position": place + 1,
            "clicked": clicked[search, place],
        }
    )
    result = rl.evaluate(log, {"new": scores[pages[search, place]]}, metrics="clicks")
    own, (change,) = result.systems[1].metrics["clicks"], result.comparisons

    order = np.argsort(np.where(pages >= 0, -scores[pages], np.inf), axis=1)
    staying = replace(visits, gives_up=np.zeros(len(pages), bool))
    would = browse(
        staying, np.take_along_axis(pages, order, 1), catalogue.appeal, USER_MODELS[users]
    )
    real = did.made[would.search].sum() / did.made.sum()
    gain = real - len(did.search) / did.made.sum()
    return {
        "clicks a search": (real, own.mean, own.low, own.high),
        "gain over the logged order": (gain, change.difference, change.low, change.high),
    }


if __name__ == "__main__":
    for part in sys.argv[1:] or (*SETS, "coverage"):
        coverage_table() if part == "coverage" else learning_tables(part)
