"""One form for every library's trees, and a fast scorer for it."""

from rankloop.ranking.forest.convert.catboost import from_catboost
from rankloop.ranking.forest.convert.lightgbm import from_lightgbm
from rankloop.ranking.forest.convert.xgboost import from_xgboost
from rankloop.ranking.forest.forest import Forest, blend

__all__ = ["Forest", "blend", "from_catboost", "from_lightgbm", "from_xgboost"]
