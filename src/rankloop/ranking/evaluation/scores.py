"""Evaluate scores for the rows of a table of judgments."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rankloop.core.arrays import Floats
from rankloop.core.data import RankingData, labels_of
from rankloop.core.errors import InputError
from rankloop.ranking.evaluation.assembly import assemble, check_labels
from rankloop.ranking.evaluation.columns import find_values
from rankloop.ranking.evaluation.result import Evaluation
from rankloop.ranking.evaluation.slices import by_column, by_size
from rankloop.ranking.evaluation.summary import counted
from rankloop.ranking.metrics import (
    DEFAULT_METRICS,
    Convention,
    Judgments,
    Ranking,
    measure,
    parse_metrics,
)


def evaluate_scores(
    data: RankingData,
    systems: Mapping[str, Floats],
    *,
    metrics: Sequence[str] = DEFAULT_METRICS,
    convention: str | Convention = "rankloop",
    by: Sequence[str] = (),
    treatment: str | None = None,
    notes: Sequence[str] = (),
) -> Evaluation:
    """Evaluate each system's scores, which are in the order of `data`'s rows.

    Every system is compared with the first, unless `treatment` names one to compare with each of
    the others.
    """
    chosen = parse_metrics(metrics)
    source, labels = data.origin.name, labels_of(data)
    judgments = Judgments(labels, data.offsets, convention, doc_ids=data.doc_ids)
    _refuse_equal_labels(labels, data)
    remarks = tuple(check_labels(labels, source, judgments.convention))
    warnings = tuple(_check_scores(systems, source))
    groupings = {"query size": by_size(data.sizes)}
    for column in (find_values(data, name, "--by") for name in by):
        groupings[column.name] = by_column(data, column.name, column)

    values = {}
    for name, scores in systems.items():
        ranking = Ranking(judgments, scores)
        values[name] = {metric.name: metric(ranking) for metric in chosen}
    result = assemble(
        values,
        chosen,
        data.query_ids,
        source=source,
        convention=judgments.convention,
        groupings=groupings,
        treatment=treatment,
    )
    return replace(
        result,
        random_order=_random_order(judgments, result.headline),
        warnings=warnings,
        notes=(*notes, *result.notes, *remarks),
    )


def _refuse_equal_labels(labels: Floats, data: RankingData) -> None:
    starts = data.offsets[:-1]
    if (np.maximum.reduceat(labels, starts) > np.minimum.reduceat(labels, starts)).any():
        return
    if np.ptp(labels) == 0:
        cause, remedy = f"all labels are equal ({labels[0]:g})", "the labels (--label)"
    else:
        cause, remedy = "within each query all labels are equal", "the queries (--query)"
    raise InputError(
        f"{data.origin.name}: {cause}, so no order is better than another. The table needs both "
        f"more and less relevant rows for a query. Check that the right column holds {remedy}."
    )


def _check_scores(systems: Mapping[str, Floats], source: str) -> Iterator[str]:
    if not systems:
        raise InputError("There is nothing to evaluate. Give a model or a column of scores.")
    for name, scores in systems.items():
        missing = int(np.isnan(scores).sum())
        if missing == len(scores):
            raise InputError(f"{source}: {name!r} holds no scores. Fill it, or choose another.")
        if missing:
            yield f"{name} has no score for {counted(missing, 'row')}. Such rows are ranked last."


def _random_order(judgments: Judgments, metric: str) -> float:
    fair = replace(judgments.convention, ties="averaged", ties_share_precision=False)
    if fair != judgments.convention:
        judgments = Judgments(judgments.labels, judgments.offsets, fair)
    return float(np.nanmean(measure(np.zeros(len(judgments.labels)), judgments, [metric])[metric]))
