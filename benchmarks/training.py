"""`train` on the generated reference table: quality, time and memory, and the command's start."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import rankloop as rl
from benchmarks import peers
from benchmarks.harness import cached, print_table, run_python
from benchmarks.ltr_sets import shuffled
from rankloop.core.data import take_queries
from rankloop.core.stats import standard_error
from rankloop.demo.generator import generate_judgments
from rankloop.ranking.metrics import per_query

PEERS = {
    "LightGBM, stopped early": peers.lightgbm_stopped,
    "XGBoost, stopped early": peers.xgboost_stopped,
    "CatBoost YetiRank, stopped early": peers.yetirank,
}


def train_command(table, *options):
    """The command's seconds and peak MB, and its model."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "model")
        return *run_python("-m", "rankloop", "train", table, "--out", out, *options), rl.load(out)


def against_peers():
    table = cached("reference.csv", lambda path: generate_judgments().table.write_csv(path))
    seconds, peak, model = train_command(table)
    # The peers get the model's features, so none of the planted leaks.
    data = shuffled(rl.read(table, schema=model.schema), seed=0)
    fresh = rl.read(generate_judgments(seed=1).table, schema=model.schema)
    valid, train = np.split(np.random.default_rng(0).permutation(data.queries), [data.queries // 8])

    def ndcg(score):
        values = per_query(score(fresh.features), fresh.labels, fresh.offsets, ["ndcg@10"])
        return values["ndcg@10"][~np.isnan(values["ndcg@10"])]

    ours = ndcg(model.score)
    rows = [["`rankloop train`, the whole command", f"{ours.mean():.4f}", "", f"{seconds:.0f}", ""]]
    for name, fit in PEERS.items():
        parts = take_queries(data, train), take_queries(data, valid)
        start = time.perf_counter()
        score = fit(*parts, seed=0)
        took, gap = time.perf_counter() - start, ndcg(score) - ours
        difference = f"{gap.mean():+.4f} ± {standard_error(gap):.4f}"
        cells = [f"{(ours + gap).mean():.4f}", difference, f"{took:.0f}", f"{seconds / took:.1f}"]
        rows.append([name, *cells])
    print_table(
        f"Training on {data.rows:,} generated rows, scored on {len(ours):,} new queries",
        ["System", "NDCG@10", "Minus `auto`", "Seconds", "`auto` takes, times as long"],
        rows,
    )
    return memory_row("CSV", data, peak)


def memory_row(form, data, peak):
    block = data.features.nbytes / 1e6
    shape = f"{form}, {data.rows:,} × {data.features.shape[1]}"
    return [shape, f"{block:,.0f}", f"{peak:,.0f}", f"{4 * block + 500:,.0f}"]


def large_memory():
    table = cached("large.parquet", lambda p: generate_judgments(1_200_000).table.write_parquet(p))
    # Memory does not depend on the number of trees.
    _, peak, model = train_command(table, "--param", "n_estimators=10")
    return memory_row("Parquet", rl.read(table, schema=model.schema), peak)


def main():
    starts = [run_python(Path(sys.executable).with_name("rankloop"), "--help") for _ in range(5)]
    print_table("Start", ["Command", "Seconds"], [["`rankloop --help`", f"{min(starts)[0]:.2f}"]])
    rows = [against_peers(), large_memory()]
    print_table("Peak memory of `train`, MB", ["Table", "Block", "Peak", "4 × block + 500"], rows)


if __name__ == "__main__":
    main()
