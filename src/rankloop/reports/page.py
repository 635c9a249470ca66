"""The frame that all reports share."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from rankloop.core.results import Part, to_html


@dataclass(frozen=True)
class Plot:
    svg: str
    caption: str
    wide: bool = False
    """A wide plot takes the page's width. Others stand two abreast where there is room."""


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part | Plot]


def page(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    environment = Environment(
        loader=PackageLoader("rankloop.reports"), autoescape=True, undefined=StrictUndefined
    )
    environment.tests["plot"] = lambda part: isinstance(part, Plot)
    return environment.get_template("page.html").render(
        title=title,
        subtitle=subtitle,
        sections=[section for section in sections if section.parts],
        to_html=to_html,
        version=version("rankloop"),
    )
