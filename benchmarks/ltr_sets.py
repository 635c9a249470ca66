"""The public learning-to-rank sets, and their rotation through five folds."""

from dataclasses import replace
from functools import cache

import numpy as np

import rankloop as rl
from benchmarks.harness import real_data
from rankloop.core.data import query_of_rows, take_queries

FILES = {
    "MQ2008": [f"mq2008/S{part}.txt.gz" for part in range(1, 6)],
    "MSLR sample": [f"mslr-sample/msn1.fold1.{part}.5k.txt.gz" for part in ("train", "test")],
    "Yahoo sample": ["yahoo-sample/rank.train.gz", "yahoo-sample/rank.test.gz"],
}


@cache
def read_set(name):
    return rl.read([real_data() / "ltr" / file for file in FILES[name]])


def shuffled(data, seed):
    """Rows in a random order within their queries. The libraries break ties by row order."""
    rng = np.random.default_rng(seed)
    rows = np.lexsort((rng.random(data.rows), query_of_rows(data.offsets)))
    return replace(data, features=data.features[rows], labels=data.labels[rows], doc_ids=None)


def fold(name, seed, number):
    """Three parts to train on, one to validate on and one to test on."""
    data = shuffled(read_set(name), seed)
    if name == "MQ2008":
        counts = [rl.read(real_data() / "ltr" / file).queries for file in FILES[name]]
        parts = np.split(np.arange(data.queries), np.cumsum(counts)[:-1])
    else:
        parts = np.array_split(np.random.default_rng(seed).permutation(data.queries), 5)
    *train, valid, test = parts[number:] + parts[:number]
    return [take_queries(data, queries) for queries in (np.concatenate(train), valid, test)]
