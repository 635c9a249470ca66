"""`rl.load`, and how a verb tells a table of judgments from a session log and a click log."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rankloop.core.errors import InputError
from rankloop.core.files import PathLike
from rankloop.core.words import listed
from rankloop.ranking import model as table_models
from rankloop.ranking.model.folder import holds_session_model
from rankloop.ranking.rankers import RANKERS
from rankloop.sessions.family import FAMILY

if TYPE_CHECKING:
    from rankloop.sessions.model.model import SessionModel

CLICK_OPTIONS = (
    "propensities", "value", "attribution_window", "search", "position", "time", "surface",
)  # fmt: skip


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


@dataclass(frozen=True)
class Glance:
    kind: Literal["table", "sessions", "clicks"]
    columns: Sequence[str] = ()
    """Those with which the source begins, if it has any."""


def glance(
    data: Any,
    given: Mapping[str, Any],
    *,
    rankers: Iterable[str] = (),
    systems: Iterable[Any] = (),
) -> Glance:
    """What a source is, from one look at its first rows.

    `given` are the verb's keywords: the columns that the user named, `features`, and the options
    that only a click log takes. A ranker or a model that is of one kind settles whether it is a
    session log.
    """
    # Loading a model must not import the readers.
    from rankloop.core.data import RankingData
    from rankloop.online.events import EventFolder
    from rankloop.online.feedback.reading.request import is_click_table, is_ubi_export
    from rankloop.readers.loaded import Loaded
    from rankloop.readers.tables import flattened, name_of, sources_of
    from rankloop.sessions.reading.formats import format_of, is_session_log

    models = [s for s in systems if isinstance(s, str | os.PathLike) or hasattr(s, "ranker")]
    said = [name in FAMILY for name in rankers if (name in FAMILY) != (name in RANKERS)][:1]
    said += [any(map(is_session_model, models))] if models else []
    is_asked = any(given.get(option) is not None for option in CLICK_OPTIONS)
    if any(said) or hasattr(data, "session_offsets"):
        return Glance("sessions")
    if isinstance(data, RankingData):
        unasked = [name for name, why in data.origin.left_out.items() if "--ignore" not in why]
        is_lost = is_click_table(unasked, data.origin.label or "")
        return Glance("clicks" if is_asked or is_lost else "table")
    try:
        first = sources_of(data)[0]
        if isinstance(first, str | os.PathLike) and EventFolder.is_at(Path(first)):
            return Glance("clicks")
        form, start = format_of(first)
        names = flattened(Loaded(start, name_of(first))).columns
    except InputError:
        # The reader will name the fault.
        return Glance("clicks" if is_asked else "table")
    if is_asked or is_ubi_export(names):
        return Glance("clicks", names)
    may_be_sessions = not said and given.get("features") is None
    if may_be_sessions and is_session_log(form, start, given.get("query"), given.get("user")):
        return Glance("sessions", names)
    is_log = is_click_table(names, given.get("label"), listed(given.get("ignore")))
    return Glance("clicks" if is_log else "table", names)


def refuse_options(kind: str, **options: object) -> None:
    """For options that were given, and that a source of this kind has no use for."""
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(
            f"--{given[0].replace('_', '-')} does not apply to {kind}. Leave it out. A click log "
            "is an event folder, a UBI export, or a table with the columns position and clicked."
        )
