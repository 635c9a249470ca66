"""Numbers kept under hashes, so that a model can look text up without holding it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rankloop.core.arrays import Floats, Mask
from rankloop.ranking.model.hashing import Hashes, scrambled


@dataclass(frozen=True, eq=False)
class Tally:
    keys: Hashes
    """Sorted."""
    values: Floats

    def __getitem__(self, wanted: Hashes) -> Floats:
        """0 for a key that is not there."""
        places, is_there = find(self.keys, wanted)
        values = np.zeros(wanted.shape)
        values[is_there] = self.values[places[is_there]]
        return values


def find(known: Hashes, wanted: Hashes) -> tuple[NDArray[np.intp], Mask]:
    """Where each wanted hash is among some sorted ones, and whether it is there."""
    places = np.searchsorted(known, wanted)
    return places, np.searchsorted(known, wanted, side="right") > places


def tally(keys: Hashes, values: Floats) -> Tally:
    """For each key, the sum of its values."""
    distinct, places = np.unique(keys, return_inverse=True)
    return Tally(distinct, np.bincount(places, values, len(distinct)).astype(np.float64))


def paired(first: Hashes, second: Hashes) -> Hashes:
    return scrambled(first, 1) + second
