"""An evaluation in tables."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rankloop.core.results import Paragraph, Part, Table
from rankloop.core.words import counted
from rankloop.ranking.evaluation.slices import SIZE
from rankloop.ranking.evaluation.wording import verdict
from rankloop.ranking.metrics import describe_convention, find_convention

if TYPE_CHECKING:
    from rankloop.ranking.evaluation.result import Evaluation, Movers


def summarise(evaluation: "Evaluation") -> list[Part]:
    return [
        *verdict(evaluation),
        metric_table(evaluation),
        *comparison_tables(evaluation),
        *(slice_table(evaluation, by) for by in slicings(evaluation)),
        *(table for movers in evaluation.movers[:1] for table in mover_tables(movers, most=3)),
        *footnotes(evaluation),
    ]


def metric_table(evaluation: "Evaluation") -> Table:
    caveat = ", training queries included" if any(evaluation.seen_queries.values()) else ""
    title = f"Means over {counted(evaluation.queries, 'query')}{caveat}, with 95% intervals"
    names, systems = list(evaluation.queries_by_metric), evaluation.systems
    # The longer side goes down the page, so that the table fits a terminal.
    if len(systems) > len(names):
        rows = [[system.name, *(system.metrics[n].text() for n in names)] for system in systems]
        return Table(title, ["system", *names], rows)
    rows = [[name, *(system.metrics[name].text() for system in systems)] for name in names]
    return Table(title, ["metric", *(system.name for system in systems)], rows)


def comparison_tables(evaluation: "Evaluation") -> Iterator[Table]:
    header = ["metric", "better", "difference", "95% interval", "won", "lost", "p", "Holm p"]
    for control, treatment in dict.fromkeys(
        (t.control, t.treatment) for t in evaluation.comparisons
    ):
        rows = [
            [
                test.metric,
                {"treatment": treatment, "control": control}.get(test.decision, test.decision),
                f"{test.difference:+.4f}",
                f"{test.low:+.4f} to {test.high:+.4f}",
                f"{test.wins:,}",
                f"{test.losses:,}",
                _p(test.p_value),
                _p(test.corrected_p_value),
            ]
            for test in evaluation.comparisons
            if (test.control, test.treatment) == (control, treatment)
        ]
        yield Table(f"{treatment} minus {control}, query by query", header, rows, text_columns=2)


def slicings(evaluation: "Evaluation") -> list[str]:
    """What the queries are sliced by, less sizes that all fall in one group."""
    names = [part.by for part in evaluation.slices]
    return [by for by in dict.fromkeys(names) if by != SIZE or names.count(by) > 1]


def slice_table(evaluation: "Evaluation", by: str) -> Table:
    header = [by, "queries", *(system.name for system in evaluation.systems)]
    is_pair = len(evaluation.movers) == 1
    rows = []
    for part in (part for part in evaluation.slices if part.by == by):
        means = [system.metrics[evaluation.headline] for system in part.systems]
        cells = [means[0].text()] if len(means) == 1 else [f"{m.mean:.4f}" for m in means]
        if is_pair:
            (test,) = part.comparisons
            cells.append(f"{test.difference:+.4f} ({test.low:+.4f} to {test.high:+.4f})")
            cells.append("invalid" if test.decision == "invalid" else _p(test.corrected_p_value))
        rows.append([part.value, f"{part.queries:,}", *cells])
    header += ["difference", "Holm p"] if is_pair else []
    return Table(f"{evaluation.headline} by {by}", header, rows)


def mover_tables(movers: "Movers", most: int) -> Iterator[Table]:
    changes = [*movers.won[:most], *reversed(movers.lost[:most])]
    if changes:
        yield Table(
            f"Where {movers.treatment} won and lost most on {movers.metric}",
            ["query", movers.control, movers.treatment, "difference"],
            [
                [
                    c.query,
                    f"{c.control:.4f}",
                    f"{c.treatment:.4f}",
                    f"{c.treatment - c.control:+.4f}",
                ]
                for c in changes
            ],
        )


def footnotes(evaluation: "Evaluation") -> list[Paragraph]:
    convention = describe_convention(
        find_convention(evaluation.convention, evaluation.relevant_from)
    )
    return [Paragraph(text, "note") for text in (convention, *evaluation.notes)]


def _p(p_value: float) -> str:
    return "<0.0001" if p_value < 0.0001 else f"{p_value:.4f}"
