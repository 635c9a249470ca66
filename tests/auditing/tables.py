"""Tables that owe nothing to the demo's generator."""

import numpy as np
import polars as pl


def sound_table(seed=0, queries=100, size=20, cuts=(0.0, 0.8, 1.5, 2.2)):
    """Four features of falling worth, and grades that are a noisy function of them."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(4, queries * size))
    merit = np.array([0.9, 0.5, 0.2, 0]) @ features + 0.8 * rng.normal(size=queries * size)
    return pl.DataFrame(
        {
            "query_id": np.repeat([f"s{seed}q{n}" for n in range(queries)], size),
            "label": np.digitize(merit, cuts),
            **dict(zip("abcd", features, strict=True)),
        }
    )


def with_columns(table, **columns):
    return table.with_columns(pl.Series(name, values) for name, values in columns.items())


def columns_of(audit, kind):
    return [set(finding.columns) for finding in audit.findings if finding.kind == kind]


def message_of(audit, kind):
    (message,) = [finding.message for finding in audit.findings if finding.kind == kind]
    return message
