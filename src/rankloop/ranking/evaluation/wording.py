"""An evaluation's verdict in words."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rankloop.core.results import Paragraph
from rankloop.core.words import counted
from rankloop.ranking.evaluation.slices import TRAINING, UNSEEN

if TYPE_CHECKING:
    from rankloop.ranking.evaluation.result import Comparison, Evaluation, Slice


def verdict(evaluation: "Evaluation") -> Iterator[Paragraph]:
    """The warnings, then what the headline metric shows on queries that no model has seen."""
    yield from (Paragraph(warning, "warning") for warning in evaluation.warnings)
    unseen = [part for part in evaluation.slices if (part.by, part.value) == (TRAINING, UNSEEN)]
    basis = unseen[0] if unseen else evaluation
    queries = counted(basis.queries, "query")
    if unseen:
        queries = f"the {queries} not seen in training"
    for test in basis.comparisons:
        if test.metric == evaluation.headline:
            text = _judge(test, basis, queries) + _dissent(test, basis.comparisons)
            yield Paragraph(text, "lead")
    if basis.comparisons:
        return
    for system in basis.systems:
        value = system.metrics[evaluation.headline]
        is_flattered = not unseen and evaluation.seen_queries.get(system.name)
        text = (
            f"Ranking by {system.name} gives {evaluation.headline} {value.mean:.4f} on {queries}"
            f"{' that it was trained on' if is_flattered else ''} "
            f"(95% interval {value.low:.4f} to {value.high:.4f})."
        )
        if evaluation.random_order is not None and not unseen:
            text += f" A random order gives {evaluation.random_order:.4f}."
        yield Paragraph(text, "lead")


def _judge(test: "Comparison", basis: "Evaluation | Slice", queries: str) -> str:
    means = {system.name: system.metrics[test.metric].mean for system in basis.systems}
    pair = f"{test.treatment} and {test.control}"
    figures = (
        f"{test.metric} {means[test.treatment]:.4f} against {means[test.control]:.4f} on {queries}"
    )
    if test.decision == "invalid":
        return f"No verdict between {pair}: queries seen in training cannot show which is better."
    if test.decision != "undecided":
        word = "better" if test.decision == "treatment" else "worse"
        return f"{test.treatment} is {word} than {test.control}: {figures}."
    if test.wins or test.losses:
        return f"No clear difference between {pair}: {figures}, which could be chance."
    return f"{pair} have the same {test.metric} on each of {queries}."


def _dissent(test: "Comparison", family: Sequence["Comparison"]) -> str:
    """What the other metrics decide about the same pair, where that differs."""
    text = ""
    for decision, word in (("treatment", "better"), ("control", "worse")):
        metrics = [
            other.metric
            for other in family
            if (other.control, other.treatment) == (test.control, test.treatment)
            and other.decision == decision != test.decision
        ]
        if metrics:
            text += f" On {', '.join(metrics)}, though, {test.treatment} is {word}."
    return text
