"""Results, and the few kinds of part from which their text and HTML views are made."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from html import escape
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from rich.console import RenderableType

Tone = Literal["plain", "lead", "warning", "note"]


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """How many columns, from the left, hold words. The others are numbers, set to the right."""


Part = Paragraph | Table


class Result(ABC):
    """What a public function returns. Subclasses are `@dataclass(frozen=True, repr=False)`."""

    @abstractmethod
    def summary(self) -> list[Part]:
        """What a person should read, the most important first."""

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints: every field that is not marked `repr=False`."""
        return plain(self)

    def __repr__(self) -> str:
        from rich.console import Console

        console = Console(width=110, color_system=None, force_jupyter=False)
        with console.capture() as captured:
            for part in self.summary():
                console.print(to_terminal(part))
        return "\n".join(line.rstrip() for line in captured.get().splitlines()).strip("\n")

    def _repr_html_(self) -> str:
        return "\n".join(to_html(part) for part in self.summary())


def plain(value: Any) -> Any:
    """`value` as JSON's types. A number that is not finite becomes None."""
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value) if f.repr}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def to_terminal(part: Part) -> "RenderableType":
    from rich import box, table, text

    if isinstance(part, Paragraph):
        style = {"plain": "", "lead": "bold", "warning": "yellow", "note": "dim"}[part.tone]
        return text.Text(printable(part.text), style=style)
    grid = table.Table(
        title=text.Text("\n" + printable(part.title), style="bold"),
        title_justify="left",
        min_width=len(part.title),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    for column, name in enumerate(part.header):
        side: Literal["left", "right"] = "left" if column < part.text_columns else "right"
        grid.add_column(text.Text(printable(name)), justify=side, overflow="fold")
    for row in part.rows:
        grid.add_row(*(text.Text(printable(cell)) for cell in row))
    return grid


def to_html(part: Part) -> str:
    if isinstance(part, Paragraph):
        return f'<p class="{part.tone}">{escape(part.text)}</p>'

    def line(cells: Sequence[str], tag: str) -> str:
        kinds = ["words" if i < part.text_columns else "number" for i in range(len(cells))]
        pairs = zip(kinds, cells, strict=True)
        return "".join(f'<{tag} class="{kind}">{escape(cell)}</{tag}>' for kind, cell in pairs)

    body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in part.rows)
    return (
        f'<div class="table"><table><caption>{escape(part.title)}</caption>'
        f"<thead><tr>{line(part.header, 'th')}</tr></thead><tbody>{body}</tbody></table></div>"
    )
