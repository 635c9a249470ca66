"""Where the first system of an evaluation stands: what both kinds of training report."""

from collections.abc import Mapping

from rankloop.core.results import Paragraph
from rankloop.core.stats import Estimate
from rankloop.core.words import counted
from rankloop.ranking.evaluation.result import Evaluation

_WORDS = {"treatment": "better than", "control": "worse than"}


def against_baselines(test: Evaluation, baselines: Mapping[str, str], joiner: str) -> str:
    """Its score, and whether it beats each of `baselines`, which says what to call them."""
    scores = {system.name: system.metrics[test.headline] for system in test.systems}
    name, own = next(iter(scores.items()))
    against = [
        f"{_WORDS.get(each.decision, 'not clearly different from')} {baselines[each.control]} "
        f"({scores[each.control].mean:.4f})"
        for each in test.comparisons
        if each.metric == test.headline and each.control in baselines
    ]
    return (
        f"{name} scores {test.headline} {own.mean:.4f} (95% interval {own.low:.4f} to "
        f"{own.high:.4f}) on {counted(test.queries, 'query')} that it never saw. "
        f"That is {joiner.join(against)}."
    )


def differences_from_first(test: Evaluation) -> dict[str, Estimate]:
    """Each other system's headline metric minus the first's, paired."""
    return {
        each.control: Estimate(-each.difference, -each.high, -each.low)
        for each in test.comparisons
        if each.metric == test.headline
    }


def why_first_is_saved(ranker: str) -> Paragraph:
    return Paragraph(
        f"The model is {ranker}, which was named first. Saving whichever came top would make its "
        "score look better than it is.",
        "note",
    )
