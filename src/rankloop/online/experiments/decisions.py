"""From effects to decisions: Holm's correction, guardrails, planning, and who goes on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rankloop.core.stats import ALPHA, holm
from rankloop.online.experiments.arms import NO_VARIANCE
from rankloop.online.experiments.checks import Check
from rankloop.online.experiments.effect import Effect
from rankloop.online.experiments.preference import Tally
from rankloop.online.experiments.result import Comparison, CrossChecks, Decision, Plan
from rankloop.online.experiments.sensitivity import UsersNeeded

PREFERENCE = "preference"


@dataclass(frozen=True)
class Metric:
    name: str
    lower_is_better: bool = False
    is_guardrail: bool = False
    margin: float | None = None
    """The harm, as a share of the control's mean, that a guardrail must be shown to stay within."""
    covariate: str | None = None


@dataclass(frozen=True)
class Trial:
    """One candidate against the control on one metric, before the others are allowed for."""

    metric: Metric
    control: str
    treatment: str
    effect: Effect
    users: int
    """All who took part, whether or not they gave the metric a value."""
    is_share: bool = False
    outliers: int = 0
    without_outliers: Effect | None = None
    sensitivity: UsersNeeded | None = None
    tally: Tally | None = None
    cross_checks: CrossChecks | None = None

    @property
    def deciding(self) -> Effect:
        return self.without_outliers or self.effect


def decide(
    trials: Sequence[Trial],
    checks: Sequence[Check] = (),
    *,
    days: float | None = None,
    detect: float | None = None,
) -> list[Comparison]:
    """Guardrails are a family of their own, so that adding goals does not make them blunter."""
    guards = np.array([trial.metric.is_guardrail for trial in trials], bool)
    evidence = np.array([trial.deciding.evidence for trial in trials])
    tested = np.array([trial.deciding.p_value is not None for trial in trials], bool)
    corrected = np.ones(len(trials))
    for family in (guards & tested, ~guards & tested):
        corrected[family] = holm(evidence[family])
    comparisons = []
    for trial, p_value, is_guard in zip(trials, corrected.tolist(), guards, strict=True):
        effect, decision = trial.effect, _decision(trial, p_value, checks)
        alpha = ALPHA / max(int(tested[guards == is_guard].sum()), 1)
        mean = None if trial.is_share else effect.control_mean
        comparisons.append(
            Comparison(
                metric=trial.metric.name,
                control=trial.control,
                treatment=trial.treatment,
                difference=effect.difference,
                low=effect.low,
                high=effect.high,
                p_value=effect.p_value,
                decision=decision,
                holm_p_value=p_value,
                users=effect.users,
                control_mean=effect.control_mean,
                treatment_mean=effect.treatment_mean,
                lift=effect.difference / abs(mean)
                if mean and effect.difference is not None
                else None,
                note=effect.note,
                lower_is_better=trial.metric.lower_is_better,
                guardrail=_guardrail(trial, decision) if is_guard else None,
                covariate=trial.metric.covariate,
                outliers=trial.outliers,
                without_outliers=trial.without_outliers,
                plan=_plan(trial, decision, alpha, days, detect),
                sensitivity=trial.sensitivity,
                tally=trial.tally,
                cross_checks=trial.cross_checks,
            )
        )
    return comparisons


def _decision(trial: Trial, p_value: float, checks: Sequence[Check]) -> Decision:
    for check in checks:
        applies = not check.rankers or {trial.control, trial.treatment} & set(check.rankers)
        if check.invalidates and applies and check.metric in (None, trial.metric.name):
            return "invalid"
    if p_value >= ALPHA or not trial.deciding.difference:
        return "undecided"
    is_better = (trial.deciding.difference < 0) == trial.metric.lower_is_better
    return "treatment" if is_better else "control"


def _guardrail(trial: Trial, decision: Decision) -> Literal["clear", "breached", "unproven"]:
    effect, metric = trial.deciding, trial.metric
    if decision == "invalid" or effect.difference is None or effect.note not in (None, NO_VARIANCE):
        return "unproven"
    sign = 1 if metric.lower_is_better else -1
    allowed = (metric.margin or 0) * abs(effect.control_mean or 0)
    if effect.low is None or effect.high is None:
        return "clear" if sign * effect.difference <= allowed + 1e-12 else "unproven"
    if metric.margin is None:
        return "breached" if decision == "control" else "clear"
    least, most = sorted((sign * effect.low, sign * effect.high))
    return "clear" if most <= allowed else "breached" if least > allowed else "unproven"


def _plan(
    trial: Trial, decision: Decision, alpha: float, days: float | None, detect: float | None
) -> Plan | None:
    effect = trial.deciding
    if not effect.error or effect.note or decision == "invalid":
        return None
    detectable = effect.look.detectable(effect.freedom, alpha) * effect.error
    if detect is not None:
        aim = detect * (1 if trial.is_share else abs(effect.control_mean or 0))
    else:
        aim = abs(effect.difference or 0) if decision == "undecided" else 0
    if aim < 1e-6 * effect.error:
        return Plan(detectable, None, None, None)
    more = max(effect.look.growth(aim / effect.error, effect.freedom, alpha) - 1, 0)
    return Plan(detectable, aim, math.ceil(more * trial.users), more * days if days else None)


Standing = Literal["better", "worse", "mixed", "blocked", "waiting", "undecided", "invalid"]


def standing(comparisons: Sequence[Comparison]) -> Standing:
    """Where one candidate stands, on all its metrics together."""
    goals = {c.decision for c in comparisons if c.guardrail is None}
    guards = {c.guardrail for c in comparisons}
    if "invalid" in goals:
        return "invalid"
    if "breached" in guards:
        return "blocked"
    if "treatment" not in goals:
        return "worse" if "control" in goals else "undecided"
    if "control" in goals:
        return "mixed"
    return "waiting" if "unproven" in guards else "better"


def by_candidate(comparisons: Sequence[Comparison]) -> dict[str, list[Comparison]]:
    """Each candidate's comparisons. The candidate that does best on the first metric is first."""
    groups: dict[str, list[Comparison]] = {}
    for comparison in comparisons:
        groups.setdefault(comparison.treatment, []).append(comparison)

    def harm(name: str) -> float:
        first = groups[name][0]
        difference = (first.without_outliers or first).difference or 0
        return difference if first.lower_is_better else -difference

    return {name: groups[name] for name in sorted(groups, key=harm)}


def outcome(comparisons: Sequence[Comparison], keep: int) -> tuple[str | None, list[str]]:
    """The winner, if there is one yet, and the candidates that go on."""
    standings = {name: standing(group) for name, group in by_candidate(comparisons).items()}
    survivors = [name for name, stands in standings.items() if stands == "better"][:keep]
    if survivors:
        return survivors[0], survivors
    all_lost = set(standings.values()) <= {"worse", "blocked"}
    return comparisons[0].control if all_lost else None, []
