"""How good rankings are, how sure that is, and which of several is better."""

from rankloop.ranking.evaluation.result import Evaluation
from rankloop.ranking.evaluation.runs import evaluate_runs
from rankloop.ranking.evaluation.scores import evaluate_scores
from rankloop.ranking.metrics import DEFAULT_METRICS

__all__ = ["DEFAULT_METRICS", "Evaluation", "evaluate_runs", "evaluate_scores"]
