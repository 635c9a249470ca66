"""What blanks and outliers do to the metrics of an A/B test."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from rankloop.core.stats import ALPHA
from rankloop.core.words import counted
from rankloop.online.experiments import checks
from rankloop.online.experiments.arms import compare_arms, counted_values, far_out, without_outliers
from rankloop.online.experiments.checks import Check, p_text
from rankloop.online.experiments.decisions import Trial
from rankloop.online.experiments.findings import headcount
from rankloop.online.experiments.metrics import Formula


def doubting_blanks(trial: Trial, formula: Formula, *arms: pl.DataFrame) -> Trial:
    """SQL leaves revenue blank for those who bought nothing, and the buyers alone can mislead."""
    found, column = trial.deciding, f":{formula.numerator}"
    if trial.metric.is_guardrail or formula.denominator or found.evidence >= ALPHA:
        return trial
    both = pl.concat(arms)
    blanks = headcount(both.filter(both[column].is_null()))
    if blanks < headcount(both) / 4 or (both[column] == 0).any():
        return trial
    filled = (formula.arm(arm.with_columns(pl.col(column).fill_null(0))) for arm in arms)
    other = compare_arms(*counted_values(*without_outliers(*filled)[1:]), found.look)
    if other.evidence < ALPHA and (other.difference or 0) * (found.difference or 0) > 0:
        return trial
    note = f"only {found.users:,} have a value, and this does not hold if a blank means 0"
    doubted = replace(found, evidence=1.0, note=note)
    if trial.outliers:
        return replace(trial, effect=replace(trial.effect, note=note), without_outliers=doubted)
    return replace(trial, effect=doubted)


def gaps(arms: Sequence[pl.DataFrame], formulas: Sequence[Formula]) -> list[Check]:
    sizes, found = list(map(headcount, arms)), []
    for formula in formulas:
        missing = [headcount(arm) - formula.arm(arm).size for arm in arms]
        if any(missing):
            found.append(checks.missing_values(formula.metric.name, missing, sizes))
    return found


def outliers(trials: Sequence[Trial]) -> list[Check]:
    found = []
    for trial in trials:
        rest = trial.without_outliers
        if rest is not None and rest.difference is not None:
            p_value = "" if rest.p_value is None else f", {p_text(rest.p_value)}"
            message = (
                f"{trial.metric.name} has {counted(trial.outliers, 'user')} far beyond all "
                f"others. The decision on {trial.treatment} is made without them: the difference "
                f"is then {rest.difference:+.3g}{p_value}."
            )
            found.append(
                Check("outliers", False, message, metric=trial.metric.name, count=trial.outliers)
            )
    return found


def many_outliers(
    arms: Sequence[pl.DataFrame], formulas: Sequence[Formula], rankers: Sequence[str]
) -> list[Check]:
    found = []
    for formula in formulas:
        control, *candidates = (formula.arm(arm) for arm in arms)
        for name, candidate in zip(rankers[1:], candidates, strict=True):
            far, metric = far_out(control, candidate), formula.metric.name
            if far.any() and not without_outliers(control, candidate)[0]:
                first, second = np.split(far, [len(control.values)])
                theirs = candidate.only(second).size
                count = theirs + control.only(first).size
                message = (
                    f"{metric} has {count:,} users far beyond all others, {theirs:,} of them "
                    f"in {name}. So many are kept, and they dominate it. Remove any robots."
                )
                found.append(Check("outliers", False, message, metric=metric, count=count))
    return found
