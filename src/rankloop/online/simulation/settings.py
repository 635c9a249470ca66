"""What to simulate."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from rankloop.core.errors import InputError, choose
from rankloop.online.simulation.users import USER_MODELS, searches_per_user

STAGES = ("both", "interleaving", "ab")
FEWEST_USERS, MOST_DAYS, MOST_SEARCHES = 100, 365, 20_000_000


@dataclass(frozen=True)
class Settings:
    stage: str
    user_model: str
    method: str | None
    users: int
    """In each stage."""
    days: int
    daily_users: float
    bias_audit: bool
    seed: int
    log_features: bool = False

    def __post_init__(self) -> None:
        choose(dict.fromkeys(STAGES), self.stage, "stage")
        choose(USER_MODELS, self.user_model, "user model")
        if self.stage == "ab" and self.method is not None:
            raise InputError("An A/B test merges nothing. Leave out --method, or --stage ab.")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"--seed is {self.seed!r}. Give a whole number, 0 or more.")
        if not isinstance(self.days, Integral) or not 1 <= self.days <= MOST_DAYS:
            raise InputError(f"--days is {self.days!r}. Give a whole number, 1 to {MOST_DAYS}.")
        most = int(MOST_SEARCHES / searches_per_user(self.days))
        if not isinstance(self.users, Integral) or not FEWEST_USERS <= self.users <= most:
            raise InputError(
                f"--users is {self.users!r}. Give a whole number, {FEWEST_USERS} to {most:,}. "
                "It is the size of the simulation; your own traffic goes in --daily-users."
            )
        daily = self.daily_users
        if not (isinstance(daily, Real) and 1 <= daily < math.inf):
            raise InputError(f"--daily-users is {daily!r}. Give a number, 1 or more.")
