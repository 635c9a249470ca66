"""Reading a large table: time and peak memory, beside scikit-learn and pandas.

Each reader runs in a process of its own, and its time includes the imports.
"""

import argparse
from functools import partial

import numpy as np
import polars as pl

from benchmarks.harness import cached, print_table, run_python

FEATURES, QUERY_ROWS, BATCH_ROWS = 136, 120, 12_000
READ = "import rankloop, sys; rankloop.read(sys.argv[1])"
# scikit-learn is spared the query ids: it copies all of them for each row, which takes minutes.
PEERS = {
    "letor": (
        "scikit-learn",
        "import sys; from sklearn.datasets import load_svmlight_file as load;load(sys.argv[1])",
    ),
    "csv": ("pandas", "import pandas, sys; pandas.read_csv(sys.argv[1])"),
    "parquet": ("pandas", "import pandas, sys; pandas.read_parquet(sys.argv[1])"),
}


def batches(rows):
    """Like MSLR-WEB: half of the features are counts, and half have six decimals."""
    rng = np.random.default_rng(0)
    for start in range(0, rows, BATCH_ROWS):
        size = min(BATCH_ROWS, rows - start)
        columns = {
            "label": rng.integers(0, 5, size),
            "qid": (np.arange(size) + start) // QUERY_ROWS,
        }
        for feature in range(1, FEATURES + 1):
            counts, reals = rng.geometric(0.1, size) - 1, rng.normal(5, 10, size).round(6)
            columns[str(feature)] = counts if feature % 2 else reals
        yield pl.DataFrame(columns)


def write(path, form, rows):
    if form == "parquet":
        pl.concat(batches(rows)).write_parquet(path)
        return
    with path.open("wb") as file:
        for number, batch in enumerate(batches(rows)):
            if form == "csv":
                batch.write_csv(file, include_header=not number)
            else:
                pairs = [pl.format(name + ":{}", name).alias(name) for name in batch.columns[1:]]
                batch.with_columns(pairs).write_csv(file, include_header=False, separator=" ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_200_000)
    parser.add_argument("--formats", nargs="+", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    block = arguments.rows * FEATURES * 4 / 1e6
    table = []
    for form in arguments.formats:
        small, large = (
            cached(f"reading-{rows}.{form}", partial(write, form=form, rows=rows))
            for rows in (QUERY_ROWS, arguments.rows)
        )
        run_python("-c", READ, small)  # Numba compiles once, and keeps the result on disk.
        peer, program = PEERS[form]
        (ours, our_peak), (theirs, their_peak) = (
            run_python("-c", p, large) for p in (READ, program)
        )
        times = [f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}x"]
        table.append([form, peer, *times, f"{our_peak / block:.1f}x", f"{their_peak / block:.1f}x"])
    print_table(
        f"Reading {arguments.rows:,} rows of {FEATURES} features (a {block:,.0f} MB float32 block)",
        ["Format", "Peer", "rankloop", "Peer's time", "Speed-up", "Peak / block", "Peer's peak"],
        table,
    )


if __name__ == "__main__":
    main()
