"""The learners. Each is a module that satisfies `Ranker`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, cast

from rankloop.core.errors import InputError, choose

if TYPE_CHECKING:
    from rankloop.ranking.rankers.protocol import Ranker

# Each ranker's name, which is also its module's, and the extra that it needs.
RANKERS = {
    "auto": None,
    "lightgbm": None,
    "catboost": "catboost",
    "xgboost": "xgboost",
    "linear": None,
}


def find_ranker(name: str) -> "Ranker":
    extra = choose(RANKERS, name, "ranker")
    if extra and find_spec(extra) is None:
        raise InputError(
            f"The ranker {name!r} needs a library that is not installed. "
            f"Run: pip install 'rankloop[{extra}]'"
        )
    return cast("Ranker", import_module(f"{__name__}.{name}"))
