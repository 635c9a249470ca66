"""`rl.load`, and how a verb tells sessions from tables. A table's path imports little of theirs."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rankloop.core.errors import InputError
from rankloop.core.files import PathLike
from rankloop.ranking import model as table_models
from rankloop.ranking.model.folder import holds_session_model
from rankloop.ranking.rankers import RANKERS
from rankloop.sessions.family import FAMILY

if TYPE_CHECKING:
    from rankloop.sessions.model.model import SessionModel


def load(path: PathLike) -> "table_models.Model | SessionModel":
    """Open a model folder. No code in it is run, and a damaged one is refused."""
    if not holds_session_model(path):
        return table_models.load(path)
    from rankloop.sessions.model import model

    return model.load(path)


def is_session_model(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):
        return holds_session_model(model)
    return hasattr(model, "score_searches")


def refuse_documents(documents: object) -> None:
    if documents is not None:
        raise InputError(
            "--documents is for session logs, and this is a table of features. Leave it out, or "
            "give a log with the columns session_id, query, doc_id and clicked."
        )


def is_about_sessions(data: Any, rankers: Iterable[str] = (), query: str | None = None) -> bool:
    """A ranker that is of one kind settles it. Otherwise the columns do."""
    if own := [name for name in rankers if (name in FAMILY) != (name in RANKERS)]:
        return own[0] in FAMILY
    if hasattr(data, "session_offsets"):
        return True
    from rankloop.sessions.reading.formats import is_session_log

    return is_session_log(data, query)


def is_evaluation_of_sessions(data: Any, systems: Sequence[Any], query: str | None) -> bool:
    """A model settles it. Scores alone leave it to the columns."""
    models = [s for s in systems if isinstance(s, str | os.PathLike) or hasattr(s, "ranker")]
    return any(map(is_session_model, models)) if models else is_about_sessions(data, (), query)
