"""Evaluate scores for the rows of a table of judgments."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rankloop.core.arrays import Floats, Mask
from rankloop.core.data import RankingData, labels_of
from rankloop.core.errors import InputError
from rankloop.core.words import counted
from rankloop.ranking.evaluation.assembly import assemble, check_labels
from rankloop.ranking.evaluation.columns import find_values
from rankloop.ranking.evaluation.result import Evaluation
from rankloop.ranking.evaluation.slices import SIZE, TRAINING, by_column, by_size, by_training
from rankloop.ranking.metrics import (
    DEFAULT_METRICS,
    Convention,
    Judgments,
    Ranking,
    measure,
    parse_metrics,
)

_TIES_WORTH_TELLING = 0.005


def evaluate_scores(
    data: RankingData,
    systems: Mapping[str, Floats],
    *,
    metrics: Sequence[str] = DEFAULT_METRICS,
    convention: str | Convention = "rankloop",
    by: Sequence[str] = (),
    treatment: str | None = None,
    notes: Sequence[str] = (),
    seen: Mapping[str, Mask] | None = None,
) -> Evaluation:
    """Evaluate each system's scores, which are in the order of `data`'s rows.

    Every system is compared with the first, unless `treatment` names one to compare with each of
    the others. `seen` marks, for each model, the queries that it was trained on.
    """
    chosen, seen = parse_metrics(metrics), seen or {}
    source, labels = data.origin.name, labels_of(data)
    judgments = Judgments(labels, data.offsets, convention, doc_ids=data.doc_ids)
    _refuse_equal_labels(labels, data)
    remarks = tuple(check_labels(labels, source, judgments.convention))
    warnings = [*_check_training(seen), *_check_scores(systems, data)]
    groupings = {}
    seen_by_any = np.any([*seen.values()], axis=0)
    if seen_by_any.any() and not seen_by_any.all():
        groupings[TRAINING] = by_training(seen_by_any)
    groupings[SIZE] = by_size(data.sizes)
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
        seen=seen,
        treatment=treatment,
    )
    fair = judgments.with_ties_averaged()
    if fair.convention != judgments.convention:
        warnings += _check_ties(result, systems, fair)
    return replace(
        result,
        random_order=_mean(np.zeros(data.rows), fair, result.headline),
        warnings=tuple(warnings),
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


def _check_training(seen: Mapping[str, Mask]) -> Iterator[str]:
    for name, mask in seen.items():
        if mask.any():
            yield (
                f"{name} was trained on {mask.sum():,} of the {counted(len(mask), 'query')} here, "
                "going by their ids, and its figures on those flatter it. Evaluate it on other "
                "queries, or read its held-out score with `rankloop inspect`."
            )


def _check_scores(systems: Mapping[str, Floats], data: RankingData) -> Iterator[str]:
    source, starts = data.origin.name, data.offsets[:-1]
    if not systems:
        raise InputError("There is nothing to evaluate. Give a model or a column of scores.")
    for name, scores in systems.items():
        missing = int(np.isnan(scores).sum())
        if missing == len(scores):
            raise InputError(f"{source}: {name!r} holds no scores. Fill it, or choose another.")
        if missing:
            yield f"{name} has no score for {counted(missing, 'row')}. Such rows are ranked last."
        elif (np.maximum.reduceat(scores, starts) == np.minimum.reduceat(scores, starts)).all():
            yield f"{name} gives all rows of a query the same score, so it ranks nothing."
        if infinite := int(np.isinf(scores).sum()):
            yield f"{name} has {counted(infinite, 'infinite score')}: inf ranks first, -inf last."


def _check_ties(
    result: Evaluation, systems: Mapping[str, Floats], fair: Judgments
) -> Iterator[str]:
    for system in result.systems:
        averaged = _mean(systems[system.name], fair, result.headline)
        if abs(system.metrics[result.headline].mean - averaged) > _TIES_WORTH_TELLING:
            yield (
                f"{system.name} has many tied scores, and the {result.convention} convention's "
                f"way with them moves its {result.headline}. Averaged over the ties' orders, it "
                f"is {averaged:.4f}."
            )


def _mean(scores: Floats, judgments: Judgments, metric: str) -> float:
    return float(np.nanmean(measure(scores, judgments, [metric])[metric]))
