"""Five-fold NDCG@10 of the default ranker and its peers on public data, over three seeds."""

import itertools
import time

import numpy as np
from joblib import Parallel, delayed

import rankloop as rl
from benchmarks import peers
from benchmarks.harness import print_table
from benchmarks.ltr_sets import FILES, fold
from rankloop.core.stats import standard_error
from rankloop.ranking.metrics import per_query

SEEDS = (0, 1, 2)
PEERS = {
    "LightGBM, defaults": peers.lightgbm_defaults,
    "LightGBM, defaults, on the validation part too": peers.lightgbm_defaults_on_both,
    "LightGBM, 20 Optuna trials": peers.lightgbm_optuna,
    "CatBoost YetiRank": peers.yetirank,
}


def run_fold(name, seed, number):
    """For each system, its NDCG@10 on each test query, and its CPU seconds."""
    train, valid, test = fold(name, seed, number)

    def ours(ranker, valid):
        return rl.train(train, valid=valid, test=test, ranker=ranker, seed=seed).score

    systems = {
        "`auto`": lambda: ours("auto", valid),
        "`auto`, without the validation part": lambda: ours("auto", None),
        "`lightgbm`": lambda: ours("lightgbm", valid),
        **{peer: lambda fit=fit: fit(train, valid, seed) for peer, fit in PEERS.items()},
    }
    results = {}
    for system, fit in systems.items():
        start = time.process_time()
        scores = fit()(test.features)
        values = per_query(scores, test.labels, test.offsets, ["ndcg@10"])["ndcg@10"]
        results[system] = (
            dict(zip(test.query_ids, values, strict=True)),
            time.process_time() - start,
        )
    return results


def mean_over_seeds(folds, system):
    by_query = {}
    for results in folds:
        for query, value in results[system][0].items():
            by_query.setdefault(query, []).append(value)
    values = np.array([np.mean(by_query[query]) for query in sorted(by_query)])
    return values[~np.isnan(values)]


def main():
    jobs = list(itertools.product(FILES, SEEDS, range(5)))
    finished = Parallel(n_jobs=-1)(delayed(run_fold)(*job) for job in jobs)
    folds = {
        name: [f for job, f in zip(jobs, finished, strict=True) if job[0] == name] for name in FILES
    }
    rows = []
    for system in finished[0]:
        cells, means = [], []
        for name in FILES:
            values = mean_over_seeds(folds[name], system)
            behind = values - mean_over_seeds(folds[name], "`auto`")
            gap = f" ({behind.mean():+.4f} ± {standard_error(behind):.4f})" * bool(behind.any())
            cells.append(f"{values.mean():.4f}{gap}")
            means.append(values.mean())
        seconds = np.mean([results[system][1] for results in finished])
        rows.append([system, *cells, f"{np.mean(means):.4f}", f"{seconds:.1f}"])
    print_table(
        "NDCG@10 (difference from `auto` ± paired standard error)",
        ["System", *FILES, "Mean", "CPU s a fold"],
        rows,
    )


if __name__ == "__main__":
    main()
