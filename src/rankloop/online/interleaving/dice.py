"""Random choices that a seed fixes, on every machine and version of Python."""

import os
from collections.abc import Mapping
from hashlib import blake2b
from numbers import Integral
from struct import Struct
from typing import TypeVar

from rankloop.core.errors import InputError

T = TypeVar("T")
Seed = str | int | None

_unpack = Struct("<8Q").unpack


class Dice:
    """A chain of BLAKE2 hashes of the seed. Seeding `random.Random` costs more than a merge."""

    __slots__ = ("_state", "_words")

    def __init__(self, seed: Seed) -> None:
        if seed is None:
            self._state = os.urandom(32)
        elif isinstance(seed, (str, Integral)):
            self._state = str(seed).encode("utf-8", "surrogatepass")
        else:
            raise InputError(
                f"The seed is a {type(seed).__name__}. Give text, such as the search's id, "
                "or a whole number."
            )
        self._words: list[int] = []

    def below(self, count: int) -> int:
        """One of 0 to `count - 1`, each equally likely. `count` is at most 2**64."""
        if not self._words:
            self._state = blake2b(self._state).digest()
            self._words = list(_unpack(self._state))
        return self._words.pop() % count

    def order(self, count: int) -> list[int]:
        """The numbers 0 to `count - 1` in a random order."""
        waiting = list(range(count))
        return [waiting.pop(self.below(left)) for left in range(count, 1, -1)] + waiting

    def weighted(self, weights: Mapping[T, int], total: int) -> T:
        """A key, in proportion to its weight. Quick where the heavy ones come first."""
        rest = self.below(2**64) * total >> 64
        for key, weight in weights.items():
            rest -= weight
            if rest < 0:
                return key
        raise ValueError("The weights add up to less than their total.")
