"""How a loaded model turns a request's items into scores. A new kind of model is one `Scorer`."""

from pathlib import Path
from typing import Protocol

import numpy as np

from rankloop.api.loading import load
from rankloop.core.arrays import Block, Floats
from rankloop.core.errors import InputError, quoted
from rankloop.core.schema import Schema
from rankloop.ranking.model import Model
from rankloop.server.candidates import Candidates
from rankloop.server.sessions import SessionScorer


class Scorer(Protocol):
    kind: str
    schema: Schema
    """The features that it reads, if any."""
    is_slow: bool
    """Whether it takes so long that it must run beside the event loop, not on it."""

    def score(self, candidates: Candidates) -> Floats:
        """A score for each item. Raises `InputError` if the request lacks what it needs."""


def load_scorer(folder: Path) -> Scorer:
    model = load(folder)
    return FeatureScorer(model) if isinstance(model, Model) else SessionScorer(model)


class FeatureScorer:
    is_slow = False

    def __init__(self, model: Model) -> None:
        self.kind, self.schema, self._model = model.ranker, model.schema, model
        self._codes = {
            name: {value: code for code, value in enumerate(values)}
            for name, values in model.schema.categories.items()
        }

    def score(self, candidates: Candidates) -> Floats:
        return self._model.score_block(self._block(candidates), threads=1)

    def _block(self, candidates: Candidates) -> Block:
        if candidates.fault:
            raise InputError(candidates.fault)
        names = self.schema.names
        if candidates.names == names and not (candidates.texts or self._codes):
            return candidates.numbers
        column_of = {name: column for column, name in enumerate(candidates.names)}
        if missing := [name for name in names if name not in column_of]:
            raise InputError(
                f"The model needs {quoted(missing)}, which no item has. "
                "Send them in each item's `features`, with null where a value is unknown."
            )
        block = candidates.numbers.take([column_of[name] for name in names], axis=1)
        for column, name in enumerate(names):
            cells = candidates.texts.get(name, ())
            if name in self._codes and not cells:
                raise InputError(
                    f"{name!r} is a text feature. Send its value as text, or its place among the "
                    f"model's {len(self._codes[name]):,} values, from 0."
                )
            if name in self._codes:
                block[:, column] = [self._codes[name].get(cell or "", np.nan) for cell in cells]
            elif cells:
                raise InputError(f"The feature {name!r} is a number, and was sent as text.")
        return block
