"""A value per user, with the users who share one counted together.

A log of any length adds up to few distinct totals, so this is all that the statistics hold.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from rankloop.core.arrays import Floats

PerUser: TypeAlias = "Floats | Counted"


@dataclass(frozen=True, eq=False)
class Counted:
    values: Floats
    users: Floats
    """How many have each value."""

    @classmethod
    def of(cls, values: PerUser, users: Floats | None = None) -> "Counted":
        """Without `users`, each value is one user's."""
        if isinstance(values, Counted):
            return values
        return cls(np.asarray(values), np.ones(len(values)) if users is None else users)

    def __len__(self) -> int:
        return int(self.users.sum())

    def sum(self) -> float:
        return float((self.users * self.values).sum())

    def mean(self) -> float:
        return self.sum() / len(self)

    def var(self, ddof: int = 0) -> float:
        return float((self.users * (self.values - self.mean()) ** 2).sum()) / (len(self) - ddof)

    def lower_quantiles(self, shares: list[float]) -> Floats:
        """As NumPy's `quantile` with the method "lower"."""
        if len(self) == len(self.values):
            return np.quantile(self.values, shares, method="lower")
        order = np.argsort(self.values)
        places = np.floor((len(self) - 1) * np.array(shares))
        return self.values[order[np.searchsorted(self.users[order].cumsum(), places, "right")]]
