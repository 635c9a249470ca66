"""The steps of `clicks`, in order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import polars as pl

from rankloop.core.arrays import Floats, Ints
from rankloop.core.data import offsets_of, rows_of
from rankloop.core.errors import InputError
from rankloop.core.progress import track
from rankloop.online.feedback.bias.curves import REMEDY, Propensities
from rankloop.online.feedback.bias.measuring import measure_propensities
from rankloop.online.feedback.bias.stopping import STOPPING, stop_at_a_click
from rankloop.online.feedback.judgments import judge
from rankloop.online.feedback.log import ClickLog, Division, hold_out, surfaces_of
from rankloop.online.feedback.models import find_click_model
from rankloop.online.feedback.models.pages import Pages, distinct, smoothed
from rankloop.online.feedback.models.perplexity import Surprise, surprise_at
from rankloop.online.feedback.result import POSITION_ALONE, Clicks, Fit

_FREE_TO_LOOK = ("pbm", "ubm")
"""The other models assume how a page is read, and so need no item to move."""
_ASSUMPTION = (
    "The curve takes it that an item is as relevant in one position as in another. That holds "
    "where chance moved it, as in interleaving, and not where the ranker knew more than the log."
)


def study_clicks(
    log: ClickLog,
    test: ClickLog | None,
    models: Sequence[str],
    given: Propensities | None,
    seed: int,
) -> Clicks:
    """The first of `models` gives the judgments. The others are compared with it."""
    model = models[0]
    division = (
        hold_out(log, seed) if test is None else Division(log, _coded_as(test, log), test.name)
    )
    fits = _fits(division, models)
    measured = measure_propensities(log)
    identified, propensities = measured.cover(log), given or measured
    warnings, notes = list[str](), list[str]()
    if given is not None:
        given.require(log)
    judgments, examination = (
        None,
        next((c.examination for c in measured.curves if len(c.examination)), np.empty(0)),
    )
    if model == "pbm" and (identified or given):
        exposure = propensities.exposure(log)
        judgments = judge(log, exposure.chances, exposure.errors, None)
        warnings += propensities.gaps(log)
        warnings += [f"{STOPPING} Compare --click-model cascade and dbn."] * stop_at_a_click(log)
    elif model != "pbm" and (identified or model not in _FREE_TO_LOOK):
        judgments, examination = _by_model(log, model)
    if identified:
        notes += [c.remark for c in measured.curves if c.remark and len(c.examination)]
        notes += [_ASSUMPTION] * (not log.standing.all())
    elif judgments is None:
        warnings.append(REMEDY)
    elif given is None:
        warnings.append(
            f"The judgments rest on {model}'s view of how users read, which is untested."
        )
    if test is not None and np.isin(test.marks, log.marks).mean() > 0.5:
        warnings.append(
            f"Most of {test.name} is also in {log.name}, which flatters the perplexity."
        )
    unseen = ~np.isin(division.later.pairs, division.earlier.pairs)
    return Clicks(
        click_model=model,
        perplexity=fits[0].perplexity,
        conditional_perplexity=fits[0].conditional_perplexity,
        identified=identified,
        examination=examination.tolist() if identified else [],
        curves=measured.curves,
        models=fits,
        searches=log.searches,
        clicks=int(log.clicked.sum()),
        method=f"Measured on {division.how}. {unseen.mean():.1%} of the items there were not "
        "shown for their query in the searches that the models were fitted on.",
        verdict=_headline(examination, model) if identified else measured.verdict(log.name),
        judgments=judgments,
        warnings=tuple(warnings),
        notes=tuple(dict.fromkeys(notes)),
        inputs=(*log.inputs, *(test.inputs if test else ())),
    )


def pages_of(log: ClickLog, pages: Ints, pair_count: int) -> Pages:
    rows = rows_of(log.shown.offsets, pages)
    return Pages(
        offsets_of(log.shown.sizes[pages]),
        np.ones(len(pages)),
        log.pairs[rows].astype(np.int32),
        log.positions[rows].astype(np.int32),
        log.clicked[rows],
        pair_count,
    )


def _coded_as(test: ClickLog, log: ClickLog) -> ClickLog:
    """`test` with the pair numbers of `log`, and one more for all that is new."""

    def named(each: ClickLog) -> pl.DataFrame:
        assert each.shown.doc_ids is not None
        pairs, rows = np.unique(each.pairs, return_index=True)
        query = each.pages["query"].gather(each.page_of[rows]).fill_null("")
        return pl.DataFrame({"query": query, "doc": each.shown.doc_ids.gather(rows), "pair": pairs})

    known = named(test).join(named(log), ["query", "doc"], "left", maintain_order="left")
    numbers = known["pair_right"].fill_null(int(log.pairs.max()) + 1).to_numpy()
    return replace(test, pairs=numbers[test.pairs])


def _fits(division: Division, models: Sequence[str]) -> tuple[Fit, ...]:
    """Each surface has models of its own."""
    earlier, later = division.earlier, division.later
    size = int(max(earlier.pairs.max(), later.pairs.max())) + 1
    depth, taught = int(later.positions.max()) + 1, dict(surfaces_of(earlier))
    parts = [
        (distinct(pages_of(earlier, taught[name], size)), distinct(pages_of(later, pages, size)))
        for name, pages in surfaces_of(later)
        if name in taught
    ]
    if not parts:
        raise InputError(
            f"No surface of the held-out searches ({division.how}) is among the others. Give "
            "--test a log of the same surfaces."
        )

    def fit(name: str, chances: Callable[[Pages, Pages], Iterator[Floats]]) -> Fit:
        with track(f"Fitting {name}"):
            each = [[surprise_at(new, c, depth) for c in chances(old, new)] for old, new in parts]
        plain, conditional = (reduce(add, surprises) for surprises in zip(*each, strict=True))
        assert isinstance(plain, Surprise)
        return Fit(name, plain.perplexity, conditional.perplexity, plain.by_position.tolist())

    def by_model(name: str) -> Callable[[Pages, Pages], Iterator[Floats]]:
        def chances(old: Pages, new: Pages) -> Iterator[Floats]:
            model = find_click_model(name)(old)
            for conditional in (False, True):
                yield model.attraction[new.pairs] * model.looks(new, conditional=conditional)

        return chances

    return (*(fit(name, by_model(name)) for name in models), fit(POSITION_ALONE, _by_position))


def _by_position(old: Pages, new: Pages) -> Iterator[Floats]:
    counts = old.row_counts
    rates = smoothed(
        np.bincount(old.positions, counts * old.clicked), np.bincount(old.positions, counts)
    )
    yield from [rates.take(new.positions, mode="clip")] * 2


def _by_model(log: ClickLog, name: str) -> tuple[pl.DataFrame, Floats]:
    """Judgments from the whole log, and the mean examination on its busiest surface."""
    looks, satisfaction, curves = np.empty(log.shown.rows), None, []
    for _, members in surfaces_of(log):
        rows, pages = (
            rows_of(log.shown.offsets, members),
            pages_of(log, members, int(log.pairs.max()) + 1),
        )
        with track(f"Fitting {name} on the whole log"):
            model = find_click_model(name)(distinct(pages))
        looks[rows] = model.looks(pages, conditional=True)
        if model.satisfaction is not None:
            satisfaction = np.empty(log.shown.rows) if satisfaction is None else satisfaction
            satisfaction[rows] = model.satisfaction[pages.pairs]
        with np.errstate(invalid="ignore"):
            seen = np.bincount(pages.positions, model.looks(pages, conditional=False))
            curves.append(seen / np.bincount(pages.positions))
    top = curves[0][~np.isnan(curves[0])][0]
    return judge(log, looks, np.zeros(len(looks)), satisfaction), curves[0] / top


def _headline(examination: Floats, model: str) -> str:
    top, *below = np.flatnonzero(~np.isnan(examination))[:10]
    text = (
        f"By {model}, position {below[0] + 1} gets {examination[below[0]]:.0%} of the looks that "
        f"position {top + 1} gets"
    )
    last = f", and position {below[-1] + 1} gets {examination[below[-1]]:.0%}"
    return text + last * (len(below) > 1) + "."
