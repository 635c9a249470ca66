"""What training reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rankloop.core.results import Paragraph, Part, Result, Table, plain
from rankloop.core.stats import Estimate
from rankloop.ranking.evaluation import Evaluation, summary
from rankloop.ranking.evaluation.wording import counted
from rankloop.ranking.training.baselines import BEST_FEATURE, RANDOM_ORDER
from rankloop.ranking.training.curve import Curve

_BASELINES = {RANDOM_ORDER: f"a {RANDOM_ORDER}", BEST_FEATURE: f"the {BEST_FEATURE}"}


@dataclass(frozen=True)
class Entry:
    """One ranker on the leaderboard."""

    ranker: str
    score: Estimate
    """The headline metric."""
    difference: Estimate | None
    """Its score minus the first ranker's, paired by query."""
    training_seconds: float
    scoring_milliseconds: float
    """For 100 rows, on one thread."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Training(Result):
    model: str | None = None
    """The folder that the model was saved in."""
    ranker: str
    test: Evaluation
    method: str
    """How the test queries were set apart."""
    leaderboard: tuple[Entry, ...]
    importance: Mapping[str, float]
    curve: Curve | None
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    inputs: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return plain(self) | {"test": self.test.to_dict()}

    def summary(self) -> list[Part]:
        return [
            *self.verdict(),
            summary.metric_table(self.test),
            *self.standings(),
            *(summary.slice_table(self.test, by) for by in summary.slicings(self.test)),
            *(Paragraph(note, "note") for note in self.notes),
            *summary.footnotes(self.test),
        ]

    def verdict(self) -> list[Part]:
        """The model's score, and whether it beats the baselines."""
        test = self.test
        scores = {system.name: system.metrics[test.headline] for system in test.systems}
        own = scores[self.ranker]
        lead = (
            f"{self.ranker} scores {test.headline} {own.mean:.4f} (95% interval {own.low:.4f} to "
            f"{own.high:.4f}) on {counted(test.queries, 'query')} that it never saw."
        )
        words = {"treatment": "better than", "control": "worse than"}
        against = [
            f"{words.get(each.decision, 'not clearly different from')} {_BASELINES[each.control]} "
            f"({scores[each.control].mean:.4f})"
            for each in test.comparisons
            if each.metric == test.headline and each.control in _BASELINES
        ]
        return [
            *(Paragraph(warning, "warning") for warning in (*self.warnings, *test.warnings)),
            Paragraph(f"{lead} That is {', and '.join(against)}.", "lead"),
            Paragraph(self.method),
        ]

    def standings(self) -> list[Part]:
        if not self.leaderboard:
            return []
        rows = [
            [
                entry.ranker,
                _interval(entry.score, ".4f"),
                _interval(entry.difference, "+.4f") if entry.difference else "",
                f"{entry.training_seconds:.1f}",
                f"{entry.scoring_milliseconds:.2f}",
            ]
            for entry in self.leaderboard
        ]
        header = ["ranker", self.test.headline, f"minus {self.ranker}", "fit, s", "100 rows, ms"]
        note = (
            f"The model is {self.ranker}, which was named first. Saving whichever came top would "
            "make its score look better than it is."
        )
        return [Table("Leaderboard, with 95% intervals", header, rows), Paragraph(note, "note")]


def _interval(value: Estimate, form: str) -> str:
    return f"{value.mean:{form}} ({value.low:{form}} to {value.high:{form}})"
