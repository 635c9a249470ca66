"""Generated inputs for `scaling`, written a piece at a time."""

import numpy as np
import polars as pl

import rankloop as rl
from benchmarks.harness import cached
from rankloop.demo.generator import generate_judgments

PIECE_ROWS, PIECE_EVENTS = 100_000, 2_000_000


def judgments(rows):
    """107 features. Each file is one table under new ids, and half of each query is in the next."""

    def write(folder):
        folder.mkdir()
        files = max(rows // PIECE_ROWS, 1)
        table = generate_judgments(rows // files, flaws=False).table
        table = table.cast({pl.Float64: pl.Float32}).rename({"rank": "label"})
        for number in range(files):
            block = (number + pl.int_range(pl.len()) % 2) % files
            piece = table.with_columns(query_id=pl.format("q{}-{}", block, "query_id"))
            piece.write_parquet(
                folder / f"{number:05}.parquet", row_group_size=50_000, compression="lz4"
            )

    return cached(f"scaling-judgments-{rows}", write)


def model():
    def write(folder):
        table = generate_judgments(20_000, seed=1, flaws=False).table.rename({"rank": "label"})
        rl.train(table, ranker="lightgbm", out=folder, params={"n_estimators": 200}, folds=2)

    return cached("scaling-model", write)


def events(count):
    """Clicks with ids and times, a user to ten of them. One in a thousand was sent twice."""

    def write(folder):
        folder.mkdir()
        rng = np.random.default_rng(0)
        for start in range(0, count, PIECE_EVENTS):
            number = np.arange(start, min(start + PIECE_EVENTS, count))
            rows = pl.DataFrame(
                {
                    "event_id": number,
                    "user_id": (count // 10 * rng.random(len(number)) ** 1.5).astype(np.int64),
                    "team": pl.Series(["old", "new"]).gather((rng.random(len(number)) < 0.502) * 1),
                    "position": rng.integers(1, 11, len(number)),
                    "time": 1_740_000_000_000_000 + number * (14 * 86_400_000_000 // count),
                }
            ).cast({"time": pl.Datetime("us", "UTC")})
            both = pl.concat([rows, rows.gather_every(1000)])
            both.write_parquet(folder / f"{start:012}.parquet", compression="lz4")

    return cached(f"scaling-events-{count}", write)
