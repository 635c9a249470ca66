"""`rl.rank`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

import numpy as np

from rankloop.api.loading import is_session_model, refuse_documents
from rankloop.core.arrays import Floats, Ints
from rankloop.core.data import RankingData, describe_columns, query_of_rows
from rankloop.core.errors import InputError
from rankloop.core.files import PathLike, refuse_overwriting
from rankloop.core.results import Paragraph, Part, Result
from rankloop.ranking.model import Model, load
from rankloop.ranking.model.columns import as_in_training
from rankloop.ranking.model.folder import refuse_model_file
from rankloop.readers.judgments import Judgments, read
from rankloop.readers.tables import Source, sources_of
from rankloop.readers.writers import format_of
from rankloop.readers.writing import write_rows

if TYPE_CHECKING:
    from rankloop.sessions.model.model import SessionModel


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
    model: "Model | SessionModel | PathLike",
    data: Judgments,
    out: PathLike | None = None,
    *,
    query: str | None = None,
    doc: str | None = None,
    documents: Source | None = None,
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
        refuse_model_file(out)
        refuse_overwriting(out, [*sources_of(data), documents])
    if is_session_model(model):
        from rankloop.api.sessions import rank_sessions

        return rank_sessions(model, data, out, query=query, doc=doc, documents=documents)
    model = model if isinstance(model, Model) else load(cast(PathLike, model))
    refuse_documents(documents)
    roles = as_in_training([model], data, {"query": query, "doc": doc})
    table = read(data, query=roles["query"], doc=roles["doc"], labels="unused", schema=model.schema)
    scores = model.score_block(table.features)
    in_input_order = np.argsort(table.input_rows)
    positions = positions_of(scores, table.offsets)[in_input_order]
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


def positions_of(scores: Floats, offsets: Ints) -> Ints:
    """Rows with equal scores keep their order."""
    query = query_of_rows(offsets)
    positions = np.empty(len(scores), np.int64)
    positions[np.lexsort((-scores, query))] = 1 + np.arange(len(scores)) - offsets[query]
    return positions
