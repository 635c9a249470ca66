"""Matplotlib figures as inline SVG, in one style."""

import io
import warnings
from collections.abc import Callable
from typing import Any

from cycler import cycler
from matplotlib import rc_context
from matplotlib.figure import Figure

from rankloop.core.results import printable
from rankloop.reports.page import Plot

BLUE, ORANGE, GREEN, RED, PURPLE, GREY = COLOURS = (
    "#2563a8", "#d9822b", "#2e8b6a", "#c2453d", "#7d5ba6", "#8792a0",
)  # fmt: skip

_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#b8c0ca",
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": "#e8ecf0",
    "legend.frameon": False,
    # Text stays text: the browser draws any script, and `$` in a name is no formula.
    "svg.fonttype": "none",
    "svg.hashsalt": "rankloop",
    "text.parse_math": False,
}


def plot(
    draw: Callable[[Figure], object], caption: str, *, height: float = 3.0, wide: bool = False
) -> Plot:
    """Call `draw` on a new figure, `height` inches high, and return it as part of a page."""
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(10.0 if wide else 4.9, height), layout="constrained")
        draw(figure)
        svg = io.StringIO()
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    text = svg.getvalue()
    return Plot(text[text.index("<svg") :], caption, wide)


def shorten(name: str, most: int = 28) -> str:
    """A user's name for something, fit for an axis."""
    name = printable(name).replace("\n", " ")
    return name if len(name) <= most else name[: most - 1] + "…"
