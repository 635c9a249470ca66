"""How many users and days an experiment would take, if users were as simulated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rankloop.core.arrays import Floats
from rankloop.core.stats import ALPHA, standard_error
from rankloop.online.experiments.arms import compare_arms, user_values
from rankloop.online.experiments.inference import Look
from rankloop.online.experiments.preference import compare_credits, user_preferences
from rankloop.online.experiments.sensitivity import (
    Curve,
    UsersNeeded,
    sensitivity_curve,
    users_needed,
)
from rankloop.online.simulation.totals import AB_METRICS, Totals, arm_of, credits_of, lengths

CLEAR = 3
"""An effect under this many standard errors may be the simulation's own noise."""
_DOUBT = 2


@dataclass(frozen=True)
class Cost:
    users: int
    days: int


@dataclass(frozen=True)
class Need:
    """What it takes for one measure to tell a candidate from the control."""

    treatment: str
    stage: str
    metric: str
    difference: float
    favours: str | None = None
    """None where the simulation was too small to tell. Then only `least` is known."""
    verdict: Cost | None = None
    """For a verdict that allows for daily looks, 80% of the time."""
    least: Cost | None = None
    most: Cost | None = None
    """The range of `verdict` that the simulation's noise allows."""
    single_look: UsersNeeded | None = None
    """For one look at the end of the simulated number of days."""
    curve: Curve | None = field(default=None, repr=False)
    """Only for the best measure of each stage."""


@dataclass(frozen=True)
class _Signal:
    """An effect, as a test of one length sees it."""

    users: int
    effect: float
    error: float
    """The standard error in a real test of that many users."""
    doubt: float
    """The standard error in the simulation, where each user can be in both arms."""
    observations: float
    freedom: int

    def needs(self, size: float, alpha: float) -> float:
        """Users for an effect of this size."""
        if not self.error:
            return math.nan
        z = max(size / self.error, 1e-6)
        return self.users * Look(self.observations).growth(z, self.freedom - 1, alpha)


@dataclass(frozen=True)
class Planner:
    control: str
    days: int
    daily_users: float

    def interleaving(self, totals: Totals, treatment: str, candidates: int) -> Need:
        signals = []
        for length in range(len(lengths(self.days))):
            credits = credits_of(totals, self.control, treatment, length)
            found = compare_credits(credits, running=True)
            effect, error = found.difference or 0.0, found.error or 0.0
            seen, sides = found.look.observations or 0, np.count_nonzero(credits.differences)
            signals.append(_Signal(len(credits.reward), effect, error, error, seen, int(sides)))
        values = (user_preferences(credits),)
        need = self._need(treatment, "interleaving", "preference", signals, values, candidates)
        return _with_curve(need, values)

    def ab(self, control: Totals, candidate: Totals, treatment: str) -> list[Need]:
        """A need for each metric, the best first. Both totals are of the same users."""
        needs, values = [], {}
        for metric in AB_METRICS:
            signals = []
            for length in range(len(lengths(self.days))):
                old, new = user_values(*(arm_of(t, metric, length) for t in (control, candidate)))
                users = 2 * len(old)
                found = compare_arms(old, new, Look(users))
                effect, error = found.difference or 0.0, found.error or 0.0
                signals.append(
                    _Signal(users, effect, error, standard_error(new - old), users, users)
                )
            values[metric] = new, old
            needs.append(self._need(treatment, "ab", metric, signals, values[metric], 1))
        best, *others = sorted(needs, key=_dearness)
        return [_with_curve(best, values[best.metric]), *others]

    def _need(
        self,
        treatment: str,
        stage: str,
        metric: str,
        signals: Sequence[_Signal],
        values: Sequence[Floats],
        candidates: int,
    ) -> Need:
        def cost(doubts: int) -> Cost:
            alpha = ALPHA / candidates
            return self._cost([s.needs(abs(s.effect) + doubts * s.doubt, alpha) for s in signals])

        full = signals[-1]
        if not (full.doubt and full.error):
            return Need(treatment, stage, metric, full.effect)
        if abs(full.effect) < CLEAR * full.doubt:
            return Need(treatment, stage, metric, full.effect, least=cost(_DOUBT))
        favours = treatment if full.effect > 0 else self.control
        costs = cost(0), cost(_DOUBT), cost(-_DOUBT)
        return Need(treatment, stage, metric, full.effect, favours, *costs, users_needed(*values))

    def _cost(self, needs: Sequence[float]) -> Cost:
        """The first day by which enough users have come. A longer test needs fewer of them."""
        known = np.isfinite(needs)
        logs = np.log([lengths(self.days), needs])[:, known]
        days = np.arange(1, self.days + 1)
        users = np.exp(np.interp(np.log(days), *logs))
        for day in days[users <= days * self.daily_users]:
            return Cost(math.ceil(users[day - 1]), int(day))
        return Cost(math.ceil(users[-1]), math.ceil(users[-1] / self.daily_users))


def _dearness(need: Need) -> tuple[bool, float]:
    cost = need.verdict or need.least
    return need.verdict is None, math.inf if cost is None else cost.users


def _with_curve(need: Need, values: Sequence[Floats]) -> Need:
    if need.single_look is None:
        return need
    most = max(4 * need.single_look.significance, 1000)
    sizes = np.geomspace(max(most // 3000, 10), most, 14).astype(int).tolist()
    return replace(need, curve=sensitivity_curve(*values, users=sizes, resamples=500))
