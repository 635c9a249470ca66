"""What a test of one candidate against the control gives, in either stage."""

from dataclasses import dataclass, field

from rankloop.online.experiments.inference import Look


@dataclass(frozen=True)
class Effect:
    """Treatment minus control. A number that the data cannot give is None, and `note` says why."""

    users: int
    control_mean: float | None = None
    treatment_mean: float | None = None
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    note: str | None = None
    error: float | None = field(default=None, repr=False)
    """The standard error of the difference."""
    evidence: float = field(default=1.0, repr=False)
    """The p-value that decides. It is above `p_value` where that test cannot be trusted alone."""
    look: Look = field(default=Look(), repr=False)
    freedom: float = field(default=1.0, repr=False)
    """The degrees of freedom of `error`."""
