"""Columns that say the same thing, and which of them to keep."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from rankloop.core.arrays import Block, Floats, Ints
from rankloop.core.errors import quoted
from rankloop.core.schema import Schema
from rankloop.ranking.auditing.census import Census
from rankloop.ranking.auditing.findings import Finding

_NEAR_COPY, _COLLINEAR = 0.995, 0.9


def duplicate_findings(schema: Schema, census: Census, columns: Ints) -> Iterator[Finding]:
    groups = defaultdict(list)
    for column in columns:
        name = schema.names[column]
        groups[int(census.column_hashes[column]), schema.categories.get(name)].append(name)
    for first, *copies in groups.values():
        if copies:
            are = "is an exact copy" if len(copies) == 1 else "are exact copies"
            message = f"{quoted(copies)} {are} of {first!r}. Keep {first!r} alone; --clean does."
            yield Finding("duplicate", "low", (first, *copies), message)


def collinear_findings(
    names: Sequence[str], correlation: Block, values: Floats
) -> Iterator[Finding]:
    """Clusters of `names`, each led by the member of the highest ranking value.

    Every member is close to the leader itself, so keeping the leader never loses a column that
    was linked to it only through a chain of others.
    """
    best_first = np.argsort(-np.nan_to_num(values), kind="stable")
    free = np.ones(len(names), dtype=bool)
    for leader in best_first:
        if not free[leader]:
            continue
        free[leader] = False
        strength = np.abs(correlation[leader])
        members = best_first[(free & (strength >= _COLLINEAR))[best_first]]
        if not len(members):
            continue
        free[members] = False
        keep, others = names[leader], [names[member] for member in members]
        weakest = np.floor(1000 * float(strength[members].min()) + 1e-3) / 1000
        if weakest >= _NEAR_COPY:
            relation = "is a near-copy of" if len(others) == 1 else "are near-copies of"
        else:
            relation = "moves with" if len(others) == 1 else "move with"
        bound = "" if len(others) == 1 or weakest == 1 else " or more"
        reason = "" if np.isnan(values[leader]) else ", which ranks best"
        yield Finding(
            "collinear",
            "low",
            (keep, *others),
            f"{quoted(others)} {relation} {keep!r} (correlation {weakest:.3f}{bound}). "
            f"For a smaller model keep {keep!r}{reason}.",
        )
