"""Users' settings for a learner, and the learner's complaints about them."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rankloop.core.errors import InputError
from rankloop.ranking.rankers.protocol import Settings


def main_names(
    params: Settings, names: Mapping[str, str], learner: str, reserved: Collection[str] = ()
) -> dict[str, Any]:
    """`params` under the main names that `names` gives for every spelling.

    The libraries ignore a misspelt setting, and quietly pick one of two spellings.
    """
    renamed: dict[str, Any] = {}
    for key, value in params.items():
        if key not in names:
            close = difflib.get_close_matches(key, names, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else "Check its name, and --ranker."
            raise InputError(f"{learner} has no setting {key!r}. {remedy}")
        if names[key] in reserved:
            raise InputError(f"rankloop sets {learner}'s {key!r} itself. Leave it out.")
        if names[key] in renamed:
            raise InputError(f"{learner}'s {names[key]!r} is set twice. Leave {key!r} out.")
        renamed[names[key]] = value
    return renamed


def require_count(params: Settings, key: str) -> None:
    if key in params and (type(params[key]) is not int or params[key] < 1):
        raise InputError(f"{key} must be a whole number, 1 or more, not {params[key]!r}.")


@contextmanager
def blaming_settings(
    learner: str, params: Settings, library_error: type[Exception]
) -> Iterator[None]:
    """Turn a library's error into a message, if the user's settings may have caused it."""
    try:
        yield
    except (library_error, TypeError, ValueError) as error:
        if not params or isinstance(error, InputError):
            raise
        given = ", ".join(f"{key}={value}" for key, value in params.items())
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{learner} refused to train with {given}: {reason}") from error
