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

_NARROW_INCHES, _WIDE_INCHES = 4.9, 10.0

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
    narrow = _svg(draw, _NARROW_INCHES, height)
    if wide:
        return Plot(_svg(draw, _WIDE_INCHES, height), caption, wide=True, phone_svg=narrow)
    return Plot(narrow, caption)


def _svg(draw: Callable[[Figure], object], width: float, height: float) -> str:
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(width, height), layout="constrained")
        draw(figure)
        svg = io.StringIO()
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    text = svg.getvalue()
    return text[text.index("<svg") :]


def is_narrow(figure: Figure) -> bool:
    return figure.get_figwidth() < _WIDE_INCHES


def shorten(name: str, most: int = 28) -> str:
    """A user's name for something, fit for an axis."""
    name = printable(name).replace("\n", " ")
    return name if len(name) <= most else name[: most - 1] + "…"
