"""Which arm a user is in. The hash is part of the interface: changing it would move users."""

import hashlib
import math
from collections.abc import Mapping, Sequence

from rankloop.core.errors import InputError


def assign(
    user_id: object,
    arms: Sequence[str] | Mapping[str, float] = ("control", "treatment"),
    *,
    experiment: str,
    stage: str = "ab",
) -> str:
    """The user's arm: always the same one, and independent between experiments and stages.

    `arms` is a list of names with equal shares, or a mapping of names to shares. The order in
    which they are given does not matter.
    """
    shares = sorted(normalise(arms).items())
    point = draw(user_id, experiment, stage)
    for arm, share in shares:
        point -= share
        if point < 0:
            return arm
    return next(arm for arm, share in reversed(shares) if share)


def draw(user_id: object, experiment: str, purpose: str) -> float:
    """A uniform number in [0, 1) that depends only on the arguments."""
    if user_id is None or user_id == "":
        raise InputError("A user needs an id to be assigned. Use a cookie or a device id.")
    text = f"{len(experiment)}:{experiment}{len(purpose)}:{purpose}{user_id}"
    digest = hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()
    return (int.from_bytes(digest[:8], "big") >> 11) / 2**53


def normalise(arms: Sequence[str] | Mapping[str, float]) -> dict[str, float]:
    """Each arm's share, so that they add up to 1."""
    shares = dict(arms) if isinstance(arms, Mapping) else dict.fromkeys(arms, 1.0)
    total = math.fsum(shares.values())
    if isinstance(arms, str) or not 0 < total < math.inf or min(shares.values()) < 0:
        raise InputError(f"Give a list of arms, or each arm's share above 0, not {arms!r}.")
    return {arm: share / total for arm, share in shares.items()}
