"""What the analysis of either stage finds, before decisions are made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from rankloop.online.experiments.checks import Check
from rankloop.online.experiments.decisions import Trial
from rankloop.online.experiments.result import Details

DAY = 86_400_000_000


@dataclass(frozen=True, kw_only=True)
class Findings:
    users: int
    trials: Sequence[Trial]
    slices: Mapping[str, tuple[int, Sequence[Trial]]]
    """For each slice, its users and its trials."""
    checks: Sequence[Check]
    span: tuple[int, int] | None
    details: Details
    arms: Mapping[str, int] | None = None
    notes: Sequence[str] = ()


def span_of(users: pl.DataFrame) -> tuple[int, int] | None:
    """When the test began and ended. A few users' wrong clocks do not stretch it."""
    first = users["first"].quantile(0.001, "higher")
    last = users["last"].quantile(0.999, "lower")
    return None if first is None or last is None else (int(first), int(last))


def slice_name(slices: Sequence[str], code: int | None) -> str:
    return "(blank)" if code is None else slices[code]
