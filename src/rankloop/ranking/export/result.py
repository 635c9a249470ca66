"""What an export is before it is written, and what it tells the user afterwards."""

from collections.abc import Mapping
from dataclasses import dataclass

from rankloop.core.results import Paragraph, Part, Result, Table

MOST_CODES_SHOWN = 20


@dataclass(frozen=True)
class Draft:
    """A file's contents, not yet checked."""

    body: bytes
    usage: str
    score_offset: float = 0.0
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class Export(Result):
    """A written file, and what its target needs in order to give the model's scores."""

    out: str
    format: str
    name: str
    size: int
    """In bytes."""
    features: tuple[str, ...]
    categories: Mapping[str, Mapping[str, int]]
    """For each text feature, the number that stands for each of its values."""
    score_offset: float
    """What the target's scores have added to the model's."""
    checked_rows: int
    largest_difference: float
    usage: str
    warnings: tuple[str, ...]

    def summary(self) -> list[Part]:
        parts: list[Part] = [
            Paragraph(f"Wrote {self.out} ({self.size / 1000:,.0f} kB).", "lead"),
            Paragraph(
                f"By the target's rules, {self.checked_rows:,} probe rows score within "
                f"{self.largest_difference:.1e} of the model."
            ),
            Paragraph(self.usage),
        ]
        if self.score_offset:
            change = f"Every score is the model's {self.score_offset:+g}; the order is the same."
            parts.append(Paragraph(change))
        parts += [Paragraph(warning, "warning") for warning in self.warnings]
        if self.categories:
            advice = (
                "Give each text feature as a number, from the table below. Leave it missing for "
                "a blank or any other value."
            )
            parts += [Paragraph(advice, "warning"), self._codes()]
        return parts

    def _codes(self) -> Table:
        rows = []
        for feature, codes in self.categories.items():
            rows += [(feature, value, str(code)) for value, code in codes.items()][
                :MOST_CODES_SHOWN
            ]
            if (rest := len(codes) - MOST_CODES_SHOWN) > 0:
                rows.append((feature, f"({rest:,} more, which --json lists)", ""))
        return Table("Text features", ["Feature", "Value", "Number"], rows, text_columns=2)
