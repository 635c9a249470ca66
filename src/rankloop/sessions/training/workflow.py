"""The steps of training, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

from rankloop.core.errors import InputError
from rankloop.core.progress import track
from rankloop.core.results import plain
from rankloop.ranking.evaluation.columns import find_values
from rankloop.ranking.evaluation.slices import by_column
from rankloop.sessions.evaluation.rankings import as_judgments
from rankloop.sessions.learning.parts import Learnt
from rankloop.sessions.learning.privacy import Public, find_public
from rankloop.sessions.logs.log import SessionLog
from rankloop.sessions.logs.samples import Sample, whole
from rankloop.sessions.model.model import SessionModel
from rankloop.sessions.training.exam import Exam, set_exam
from rankloop.sessions.training.recipes import Recipe
from rankloop.sessions.training.result import SessionTraining, leaderboard

_KEPT_OF_THE_TEST = ("queries", "skipped_queries", "convention", "systems", "comparisons")


def train_sessions(
    log: SessionLog,
    recipes: Sequence[Recipe],
    *,
    valid: SessionLog | None,
    test: SessionLog | None,
    folds: int | None,
    metrics: Sequence[str],
    by: Sequence[str],
) -> SessionModel:
    """Measure every recipe on the same sessions, and fit the first for keeping."""
    first, warnings = recipes[0], list[str]()
    train = _apart(log, [valid, test], warnings)
    checked = None if valid is None else _apart(valid, [test], warnings)
    exam = set_exam(train, test, folds, first.settings.min_users, first.seed)
    _check(train, exam, recipes, by)
    papers = {}
    for recipe in recipes:
        with track(f"Fitting and measuring {recipe.name}"):
            papers[recipe.name] = exam.sit(recipe, checked)
    result = exam.mark(papers, metrics, by)
    if test is None:
        public = find_public(train, first.settings.min_users)
        with track(f"Fitting {first.name} on all the sessions"):
            learnt = first.fit(train, public, checked)
    else:
        public, learnt = exam.rounds[0].public, papers[first.name].learnt
    if valid is not None and not learnt.curve:
        warnings.append(f"{valid.name} went unused: only networks need validation sessions.")
    training = SessionTraining(
        ranker=first.name,
        test=result,
        method=exam.method,
        leaderboard=leaderboard(result, {name: paper.seconds for name, paper in papers.items()}),
        weights=dict(sorted(learnt.weights.items(), key=lambda each: -abs(each[1]))),
        curve=learnt.curve,
        warnings=(*warnings, *_gaps(train, first), *learnt.warnings),
        notes=(*learnt.notes, *_privacy(train, public, first, learnt)),
        inputs=tuple(note for each in (log, valid, test) if each for note in each.inputs),
    )
    known = [each.log.session_hashes[each.sessions] for each in (train, checked) if each]
    return SessionModel(
        first.name,
        learnt.ranker,
        learnt.suggester,
        public,
        np.unique(np.concatenate(known)),
        _record(train, first, training, learnt),
        training=training,
    )


def _apart(log: SessionLog, others: Sequence[SessionLog | None], warnings: list[str]) -> Sample:
    """The log less the sessions that the others have too."""
    sessions = whole(log).sessions
    for other in filter(None, others):
        is_shared = np.isin(log.session_hashes[sessions], other.session_hashes)
        if is_shared.all():
            raise InputError(
                f"Every session of {log.name} is in {other.name} too. Give sessions that are apart."
            )
        if is_shared.any():
            warnings.append(
                f"Left out {is_shared.sum():,} sessions of {log.name} that {other.name} has too."
            )
        sessions = sessions[~is_shared]
    return Sample(log, sessions)


def _check(train: Sample, exam: Exam, recipes: Sequence[Recipe], by: Sequence[str]) -> None:
    """Whatever would stop the measuring shows before the long work."""
    ranks = len(train.pages) and exam.measures_ranking
    suggests = len(train.pairs) and exam.measures_suggestion
    for recipe in recipes:
        member = recipe.member
        if not ((member.ranks and ranks) or (member.suggests and suggests)):
            needs = ["searches with both a clicked and an unclicked result"] * member.ranks
            needs += ["sessions in which the query changes"] * member.suggests
            names = dict.fromkeys((train.log.name, exam.log.name))
            advice = "Check the columns of clicks and sessions"
            if ranks or suggests:
                advice += ", or use --ranker auto"
            if train.log.results and train.log.clicks.all():
                advice += ". For a log of clicks alone, --documents FILE adds unclicked results"
            raise InputError(
                f"{recipe.name} needs {', or '.join(needs)}, and {' or '.join(names)} has too few. "
                f"{advice}."
            )
    if by and exam.measures_ranking:
        data = as_judgments(exam.log, exam.tested.with_results)
        for name in by:
            by_column(data, name, find_values(data, name, "--by"))


def _gaps(train: Sample, recipe: Recipe) -> Iterator[str]:
    log, member = train.log, recipe.member
    if member.ranks and not len(train.pages):
        cause = (
            "no search with both clicked and unclicked results" if log.clicks.any() else "no clicks"
        )
        effect = "only suggests" if member.network else "ranks by matching text alone, unmeasured"
        advice = " With --documents FILE, BM25 adds unclicked ones." * bool(log.clicks.any())
        yield f"{log.name} has {cause}, so the model {effect}.{advice}"
    if member.suggests and not len(train.pairs):
        effect = "only ranks" if member.network else "has not learnt what to suggest"
        yield f"No session of {log.name} changes its query, so the model {effect}."


def _privacy(train: Sample, public: Public, recipe: Recipe, learnt: Learnt) -> Iterator[str]:
    if learnt.suggester:
        is_known = train.log.users[train.sessions] >= 0
        people = "users" if is_known.any() else "sessions"
        yield (
            f"At least {recipe.settings.min_users} different {people} typed "
            f"{len(public.queries):,} of the queries and {len(public.words):,} of the words. Only "
            "those, and the asker's own words, are suggested."
        )
        if not is_known.all():
            yield (
                f"There is no 'user_id' for {np.count_nonzero(~is_known):,} of the sessions, so "
                "each counts as a person. Add it, or what one person repeats may be suggested."
            )


def _record(
    train: Sample, recipe: Recipe, training: SessionTraining, learnt: Learnt
) -> dict[str, Any]:
    test = training.test.to_dict()

    def kept(evaluation: dict[str, Any] | None) -> dict[str, Any]:
        return {key: evaluation[key] for key in _KEPT_OF_THE_TEST} if evaluation else {}

    used = ["min_users", *recipe.member.settings]
    if recipe.name == "auto" and not learnt.curve:
        used = ["min_users", "encoder", "network_from"]
    libraries = [
        "rankloop",
        *["torch"] * bool(learnt.curve or getattr(learnt.ranker, "encoder", None)),
    ]
    return plain(
        {
            "data": {
                "name": train.log.name,
                "sessions": len(train.sessions),
                "searches": len(train.searches),
            },
            "seed": recipe.seed,
            "settings": {
                key: value for key, value in asdict(recipe.settings).items() if key in used
            },
            "test": kept(test)
            | {job: kept(test[job]) or None for job in ("rankings", "suggestions")},
            "method": training.method,
            "weights": training.weights,
            "warnings": training.warnings,
            "notes": training.notes,
            "libraries": {name: version(name) for name in libraries},
        }
    )
