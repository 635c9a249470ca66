"""`rl.rank`."""

from dataclasses import dataclass, field

import numpy as np

from rankloop.core.arrays import Floats, Ints
from rankloop.core.data import RankingData, describe_columns, query_of_rows
from rankloop.core.errors import InputError
from rankloop.core.files import PathLike, refuse_overwriting
from rankloop.core.results import Paragraph, Part, Result
from rankloop.ranking.model import Model, load
from rankloop.ranking.model.columns import as_in_training
from rankloop.readers.judgments import Judgments, read
from rankloop.readers.tables import sources_of
from rankloop.readers.writers import format_of
from rankloop.readers.writing import write_rows


@dataclass(frozen=True, repr=False)
class Ranked(Result):
    rows: int
    queries: int
    out: str | None
    columns: tuple[str, ...]
    """The names that the score and the new position have in `out`."""
    inputs: tuple[str, ...]
    scores: Floats = field(repr=False)
    positions: Ints = field(repr=False)
    """From 1 within each query. Like `scores`, in the order of the input."""

    def summary(self) -> list[Part]:
        text = f"Ranked {self.rows:,} rows in {self.queries:,} queries."
        if self.out:
            text += f" {self.out} has them with {' and '.join(self.columns)}."
        return [Paragraph(text)]


def rank(
    model: Model | PathLike,
    data: Judgments,
    out: PathLike | None = None,
    *,
    query: str | None = None,
    doc: str | None = None,
) -> Ranked:
    """Score each row and place it within its query. Labels are not needed.

    `out` gets the input's rows, in their order, with `score` and `new_position`.
    """
    if out is not None:
        if isinstance(data, RankingData):
            raise InputError(
                "To write the rows, pass the table itself, not what `read` made of it."
            )
        format_of(out)
        refuse_overwriting(out, sources_of(data))
    model = model if isinstance(model, Model) else load(model)
    roles = as_in_training([model], data, {"query": query, "doc": doc})
    table = read(data, query=roles["query"], doc=roles["doc"], labels="unused", schema=model.schema)
    scores = model.score_block(table.features)
    in_input_order = np.argsort(table.input_rows)
    positions = _positions(scores, table.offsets)[in_input_order]
    scores, columns = scores[in_input_order], []
    if out is not None and not isinstance(data, RankingData):
        ids = (table.origin.query, table.origin.doc)
        columns = write_rows(data, out, add={"score": scores, "new_position": positions}, ids=ids)
    inputs = describe_columns(table)
    return Ranked(
        table.rows,
        table.queries,
        None if out is None else str(out),
        tuple(columns),
        inputs,
        scores,
        positions,
    )


def _positions(scores: Floats, offsets: Ints) -> Ints:
    """Rows with equal scores keep their order."""
    query = query_of_rows(offsets)
    positions = np.empty(len(scores), np.int64)
    positions[np.lexsort((-scores, query))] = 1 + np.arange(len(scores)) - offsets[query]
    return positions
