"""Keys that recur, where their rows lie in different shards.

Only the keys' hashes travel, and those that repeat go back to the shards that they came from.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rankloop.online.events.database import Database, Marks, repeats_among
from rankloop.online.events.pieces import Piece

Sent = tuple[int, Marks]
"""A shard's number, and some of its hashes in rising order."""


def sent_out(shards: int, home: str, db: Database, sql: str) -> Iterator[tuple[int, Sent]]:
    """Each shard is sent one range of the query's `mark`. `home` asks for this shard's number."""
    marks = np.sort(db.frame(sql)["mark"].to_numpy())
    bounds = np.arange(1, shards, dtype=np.uint64) * np.uint64((2**64 - 1) // shards)
    for (number,) in db.rows(home):
        for shard, share in enumerate(np.split(marks, np.searchsorted(marks, bounds))):
            if len(share):
                yield shard, (number, share)


def sent_home(name: str, arrivals: Iterator[Sent]) -> Iterator[tuple[int, Piece]]:
    sent = list(arrivals)
    repeats = repeats_among(np.concatenate([np.empty(0, np.uint64), *(m for _, m in sent)]))
    for home, marks in sent:
        theirs = repeats[marks[np.searchsorted(marks, repeats) % len(marks)] == repeats]
        if len(theirs):
            yield home, (name, pa.table({"mark": np.unique(theirs)}))
