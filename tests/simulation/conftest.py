import numpy as np
import polars as pl
import pytest

import rankloop as rl
from rankloop.online.simulation.catalogue import catalogue_of


@pytest.fixture(scope="session")
def table():
    """Queries of 1 to 40 rows, best first, with rankers that see the labels through noise."""
    rng = np.random.default_rng(0)
    query = np.repeat(np.arange(1, 41), np.arange(1, 41))
    label = rng.choice(5, len(query), p=[0.5, 0.25, 0.15, 0.07, 0.03])
    old = label + rng.normal(0, 2, len(query))
    columns = {"old": old, "new": old + label / 2, "bad": rng.random(len(query)), "twin": 2 * old}
    rows = pl.DataFrame({"query_id": query, "label": label, **columns})
    return rows.sort("query_id", -pl.col("label")).with_columns(
        doc_id="d" + pl.int_range(pl.len()).cast(str)
    )


@pytest.fixture(scope="session")
def judgments(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("simulation") / "judgments.csv"
    table.write_csv(path)
    return path


@pytest.fixture(scope="session")
def catalogue(table):
    scores = {name: table[name].to_numpy() for name in ("old", "new", "bad", "twin")}
    return catalogue_of(rl.read(table), scores, np.random.default_rng(0))
