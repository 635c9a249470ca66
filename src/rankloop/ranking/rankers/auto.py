"""A fixed blend of LightGBM boosters that err in different ways.

LambdaMART cares for the top of a list, regression on the grade uses every row, and boosted stumps
are an additive model, which is hard to beat where queries are few.
"""

from typing import cast

import numpy as np
from lightgbm.basic import LightGBMError

from rankloop.ranking.forest import Forest, blend
from rankloop.ranking.rankers import lightgbm
from rankloop.ranking.rankers.protocol import Fit, Job, Lists, Settings
from rankloop.ranking.rankers.settings import blaming_settings

LIBRARY, check, suggest = lightgbm.LIBRARY, lightgbm.check, lightgbm.suggest
_MOST_QUERIES_FOR_STUMPS, _MOST_ROWS_FOR_STUMPS = 1_000, 50_000
_ROWS_TO_MEASURE_SPREAD = 50_000


def fit(job: Job) -> Fit:
    members = _members(job)
    with blaming_settings("LightGBM", job.params, LightGBMError):
        binned = lightgbm.bin_features(job, members["lambdamart"])
        fits = {
            name: lightgbm.boost(job, binned, settings, usual_trees=300, booster=number)
            for number, (name, settings) in enumerate(members.items())
        }
    forests = [cast(Forest, fit.scorer) for fit in fits.values()]
    weights = [_unit_weight(forest, job.train) / len(fits) for forest in forests]
    return Fit(
        blend(zip(forests, weights, strict=True)),
        {
            name: {"weight": weight, **fit.settings}
            for (name, fit), weight in zip(fits.items(), weights, strict=True)
        },
        np.sum([fit.gains / (fit.gains.sum() or 1) for fit in fits.values()], axis=0),
        tuple(forest.trees for forest in forests),
        {f"lightgbm-{name}.txt": fit.files["lightgbm.txt"] for name, fit in fits.items()},
    )


def _members(job: Job) -> dict[str, Settings]:
    usual = lightgbm.usual_settings(job) | {"max_bin": 63}
    rows, columns = job.train.features.shape
    slower = {"learning_rate": round(usual["learning_rate"] * 2 / 3, 3)}
    members: dict[str, Settings] = {
        "lambdamart": {**usual, **job.params},
        "regression": {**usual, **slower, **job.params, "objective": "regression"},
    }
    is_small = len(job.train.sizes) <= _MOST_QUERIES_FOR_STUMPS and rows <= _MOST_ROWS_FOR_STUMPS
    # A refit on more rows keeps the members that its tree counts were found for.
    if len(job.trees) > len(members) if job.trees else is_small:
        share = round(float(np.clip(2 / columns, 0.2, 1.0)), 2)
        stumps = {"learning_rate": 0.1, "feature_fraction": share, "extra_trees": False}
        members["stumps"] = {**usual, **stumps, **job.params, "num_leaves": 2}
    return members


def _unit_weight(forest: Forest, train: Lists) -> float:
    """The factor that gives the forest's scores a spread of 1 within queries."""
    queries = max(int(np.searchsorted(train.offsets, _ROWS_TO_MEASURE_SPREAD)), 1)
    offsets = train.offsets[: queries + 1]
    sample = Lists(train.features[: offsets[-1]], train.grades[: offsets[-1]], offsets, {})
    spread = float(sample.centred(forest.score(sample.features)).std())
    return 1 / spread if spread > 1e-12 else 1.0
