"""One ranker takes the exam."""

import time
from dataclasses import dataclass, replace

import numpy as np

from rankloop.core.arrays import Floats
from rankloop.core.progress import track
from rankloop.ranking.training.choosing import make_choices
from rankloop.ranking.training.curve import Curve, pooled, trace
from rankloop.ranking.training.exam import Exam
from rankloop.ranking.training.fitting import Choices, Fitted, fit
from rankloop.ranking.training.pool import Pool
from rankloop.ranking.training.recipe import Budget, Recipe
from rankloop.ranking.training.splits import Split

_CURVE_TRAINING_ROWS, _CURVE_TEST_ROWS = 20_000, 100_000


@dataclass(frozen=True, eq=False)
class Sitting:
    recipe: Recipe
    scores: Floats
    """For each row of the exam's table that was tested."""
    curve: Curve | None
    seconds: float
    """The mean time of a round's choosing and fitting."""
    choices: Choices
    fitted: Fitted
    """The last round's."""


def sit(pool: Pool, exam: Exam, recipe: Recipe) -> Sitting:
    rounds = len(exam.rounds)
    if recipe.tune and recipe.tune.seconds and rounds > 1:
        recipe = replace(recipe, tune=Budget(seconds=recipe.tune.seconds / (rounds + 1)))
    scores, traces, seconds = np.zeros(exam.data.rows), [], 0.0
    title = "Cross-validating" if rounds > 1 else "Training"
    with track(f"{title} {recipe.ranker}", rounds) as advance:
        for round_ in exam.rounds:
            start = time.perf_counter()
            choices, stopped = make_choices(pool, round_.split, recipe)
            # A model that is only measured may do without its validation queries, to save a fit.
            if stopped and not exam.is_own_table:
                fitted = stopped
            else:
                fitted = fit(pool, round_.split.both, recipe, choices)
            seconds += time.perf_counter() - start
            rows = exam.rows(round_)
            scores[rows] = fitted.score(exam.data.features[rows])
            fits = np.cumsum(exam.data.sizes[round_.tested]) <= _CURVE_TEST_ROWS
            train = pool.sample(pool.head(round_.split.train, _CURVE_TRAINING_ROWS // rounds))
            test = exam.sample(round_.tested[: fits.sum() + 1])
            traces.append(trace(fitted, train, test))
            advance(1)
    curve = pooled([each for each in traces if each and each.test.size])
    return Sitting(recipe, scores, curve, seconds / rounds, choices, fitted)


def final_fit(pool: Pool, whole: Split, exam: Exam, sitting: Sitting) -> tuple[Choices, Fitted]:
    """The model to save: fitted on everything but the user's own test table."""
    if exam.is_own_table:
        return sitting.choices, sitting.fitted
    with track("Fitting the final model"):
        choices = sitting.choices
        if len(exam.rounds) > 1:
            choices, _ = make_choices(pool, whole, sitting.recipe)
        return choices, fit(pool, whole.both, sitting.recipe, choices)
