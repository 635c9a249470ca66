"""`Model.score` beside LightGBM and ONNX Runtime: `python -m benchmarks.scoring`."""

import os
from functools import partial
from itertools import cycle

import lightgbm
import numpy as np
import onnxruntime
import polars as pl

import rankloop as rl
from benchmarks.harness import best_times, cached, print_table, run_python

FEATURES, TREES, LEAVES = 136, 500, 64
# Rows in a call, each with the number of calls to time and of rounds.
BATCHES = [(1, 1000, 7), (10, 300, 7), (100, 50, 7), (1_000, 5, 5), (1_000_000, 1, 1)]


def random_rows(count, seed):
    return np.random.default_rng(seed).standard_normal((count, FEATURES), np.float32)


def train(folder):
    rows = random_rows(20_000, seed=0)
    merit = rows @ (1 / np.sqrt(np.arange(1, FEATURES + 1))) + rows[:, 0] * rows[:, 1]
    merit += np.random.default_rng(1).normal(size=len(rows))
    table = pl.DataFrame(rows).with_columns(
        query_id=np.arange(len(rows)) // 100,
        label=np.digitize(merit, np.quantile(merit, [0.5, 0.8, 0.95, 0.99])),
    )
    params = {"num_iterations": TREES, "num_leaves": LEAVES, "min_data_in_leaf": 20}
    # With LightGBM's own way of choosing thresholds, as most models are trained.
    params |= {"extra_trees": False, "learning_rate": 0.02}
    rl.train(table, ranker="lightgbm", params=params, early_stopping=False).save(folder)


def scorers(folder, threads):
    model, booster = rl.load(folder), lightgbm.Booster(model_file=folder / "lightgbm.txt")
    assert len(model.scorer.nodes.values) == TREES * LEAVES and len(model.features) == FEATURES
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(
        rl.export(model, "onnx", folder.with_suffix(".onnx")).out, options
    )
    jobs = {
        "rankloop": partial(model.score, threads=threads),
        "LightGBM": partial(booster.predict, num_threads=threads),
        "ONNX Runtime": lambda rows: session.run(None, {"features": rows})[0],
    }
    rows = random_rows(1000, seed=2)
    np.testing.assert_allclose(jobs["rankloop"](rows), jobs["LightGBM"](rows), rtol=0, atol=1e-9)
    np.testing.assert_allclose(jobs["rankloop"](rows), jobs["ONNX Runtime"](rows), atol=1e-4)
    return jobs


def compare(jobs, size, calls, rounds):
    # Every call gets other rows, or the processor would learn the branches by heart.
    batches = np.split(random_rows(size * calls, seed=3), calls)

    def on_next_batch(job):
        upcoming = cycle(batches)
        return lambda: job(next(upcoming))

    times = best_times({name: on_next_batch(job) for name, job in jobs.items()}, rounds, calls)
    ours = times.pop("rankloop")
    peers = [f"{seconds * 1000:,.3f} ({seconds / ours:.1f}x)" for seconds in times.values()]
    return [f"{size:,}", f"{ours * 1000:,.3f}", *peers]


def starts(folder):
    rows = f"__import__('numpy').zeros((100, {FEATURES}), 'float32')"
    native = str(folder / "lightgbm.txt")
    scripts = {
        "rankloop": f"import rankloop; rankloop.load({str(folder)!r}).score({rows})",
        "LightGBM": f"import lightgbm; lightgbm.Booster(model_file={native!r}).predict({rows})",
    }
    runs = [{name: run_python("-c", script) for name, script in scripts.items()} for _ in range(3)]
    best = {name: min(run[name] for run in runs) for name in scripts}
    return [
        [name, f"{seconds:.2f}", f"{seconds / best['LightGBM'][0]:.2f}x", f"{peak:.0f}"]
        for name, (seconds, peak) in best.items()
    ]


def main():
    folder = cached("scoring-model", train)
    header = ["Rows", "rankloop, ms", "LightGBM, ms", "ONNX Runtime, ms"]
    shape = f"{FEATURES} features, {TREES} trees of {LEAVES} leaves"
    jobs = scorers(folder, threads=1)
    print_table(f"{shape}, one thread", header, [compare(jobs, *batch) for batch in BATCHES])
    threads = os.cpu_count()
    jobs = scorers(folder, threads)
    print_table(f"{shape}, {threads} threads", header, [compare(jobs, 100_000, 1, 2)])
    print_table(
        "A new process loads the model and scores 100 rows",
        ["Library", "Seconds", "Against LightGBM", "Peak MB"],
        starts(folder),
    )


if __name__ == "__main__":
    main()
