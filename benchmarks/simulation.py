"""The simulator's speed: `python -m benchmarks.simulation`."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import rankloop as rl
from benchmarks.harness import best_times, cached, print_table, run_python
from rankloop.online.events import EventFolder

USERS = 140_000
RANKERS = list("abcdefgh")


def write_judgments(path):
    rng, rows = np.random.default_rng(0), 100_000
    label = rng.choice(5, rows, p=[0.5, 0.25, 0.15, 0.07, 0.03])
    shared = rng.normal(0, 1.5, rows)
    scores = {
        name: label + shared + rng.normal(0, 1 + n / 5, rows) for n, name in enumerate(RANKERS)
    }
    pl.DataFrame({"query_id": np.arange(rows) // 50, "label": label, **scores}).write_parquet(path)


def merge_seconds(rankers):
    rng = np.random.default_rng(0)
    rankings = {name: rng.permutation(50)[:30].tolist() for name in rankers}
    job = {"merge": lambda: rl.interleave(rankings, seed="search-17").credits()}
    return best_times(job, rounds=20, calls=200)["merge"]


def main():
    judgments, rows = cached("simulation.parquet", write_judgments), []
    for stage, count in (("interleaving", 2), ("interleaving", 8), ("ab", 2)):
        scores = [part for name in RANKERS[:count] for part in ("--score", name)]
        with tempfile.TemporaryDirectory() as folder:
            options = ("--stage", stage, "--users", USERS, "--out", Path(folder) / "log")
            seconds, peak = run_python("-m", "rankloop", "simulate", judgments, *scores, *options)
            parts = EventFolder.open(Path(folder) / "log").parts("searches")
            searches = pl.scan_parquet(parts).select(pl.len()).collect().item()
        merges = searches * merge_seconds(RANKERS[:count])
        ratio = f"{seconds / merges:.1f}" if stage == "interleaving" else ""
        rows.append([stage, count, f"{searches:,}", f"{seconds:.0f}", ratio, f"{peak:.0f}"])
    print_table(
        "rankloop simulate, with its log, analysis, plan and audit "
        "(target: a million searches in about a minute)",
        ["Stage", "Rankers", "Searches", "Seconds", "Times the merges alone", "Peak MB"],
        rows,
    )


if __name__ == "__main__":
    main()
