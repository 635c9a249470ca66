"""The points on which other tools disagree about a metric, and each tool's choice."""

from dataclasses import dataclass, replace
from typing import Literal

from rankloop.core.errors import InputError, choose

Ties = Literal["averaged", "in row order", "worst label first", "by document id, descending"]


@dataclass(frozen=True)
class Convention:
    name: str
    gain: Literal["2^label - 1", "label"]
    empty: float | None
    """The value of a query with nothing relevant. None leaves the query out."""
    ties: Ties
    """`averaged` is the expected value over all orders of the tie."""
    zero_when_empty: tuple[str, ...] = ()
    """Metrics that give 0 in place of `empty`."""
    relevant_above: float = 0.0
    """For metrics that know only relevant and not relevant."""
    relevant_from: float | None = None
    """The user's own lowest relevant label, in place of `relevant_above`."""
    float32: bool = False
    """Scores that are equal in float32 are tied."""
    caps_divisors: bool = False
    """`map@k` divides by at most k, and `precision@k` by at most the length of the list."""
    ties_share_precision: bool = False
    """In `map`, every document of a tie gets the precision at the tie's end."""
    labels_are_chances: bool = False
    """In `err`, a label is the chance that the user stops there."""


_LIGHTGBM = Convention(
    "lightgbm", "2^label - 1", 1.0, "in row order", relevant_above=0.5, caps_divisors=True
)
CONVENTIONS = {
    convention.name: convention
    for convention in (
        Convention("rankloop", "2^label - 1", None, "averaged"),
        _LIGHTGBM,
        replace(_LIGHTGBM, name="xgboost", zero_when_empty=("precision",), float32=True),
        Convention(
            "catboost",
            "label",
            1.0,
            "worst label first",
            zero_when_empty=("map", "mrr", "err", "precision"),
            relevant_above=0.5,
            caps_divisors=True,
            labels_are_chances=True,
        ),
        Convention("sklearn", "label", 0.0, "averaged", ties_share_precision=True),
        Convention("trec", "label", 0.0, "by document id, descending", float32=True),
    )
}


def find_convention(convention: str | Convention, relevant_from: float | None = None) -> Convention:
    if isinstance(convention, str):
        convention = choose(CONVENTIONS, convention.strip().lower(), "convention")
    if relevant_from is None:
        return convention
    if not relevant_from > 0:
        raise InputError(f"--relevant-from is {relevant_from:g}. Give a label above 0, such as 2.")
    return replace(convention, relevant_from=relevant_from)


def describe_convention(convention: Convention) -> str:
    empty = "is left out" if convention.empty is None else f"scores {convention.empty:g}"
    if convention.zero_when_empty:
        empty += f" (0 in {', '.join(convention.zero_when_empty)})"
    ties = "averaged over their orders" if convention.ties == "averaged" else convention.ties
    text = (
        f"Convention {convention.name}: the gain is {convention.gain}, a query with nothing "
        f"relevant {empty}, and tied scores are {ties}."
    )
    if convention.relevant_from is not None:
        text += (
            " In map, mrr, precision and recall, relevant means a label of "
            f"{convention.relevant_from:g} or more."
        )
    return text
