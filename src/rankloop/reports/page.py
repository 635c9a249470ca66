"""The frame that all reports share."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from rankloop.core.results import Paragraph, Part, to_html


@dataclass(frozen=True)
class Plot:
    svg: str
    caption: str
    wide: bool = False
    """A wide plot takes the page's width. Others stand two abreast where there is room."""
    phone_svg: str = ""
    """A wide plot drawn again, narrow, for a screen on which its text would be too small."""


@dataclass(frozen=True)
class Link:
    text: str
    target: str


@dataclass(frozen=True)
class Command:
    line: str


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part | Plot | Link | Command]


def what_was_read(inputs: Sequence[str]) -> Section:
    return Section("What was read", [Paragraph(text, "note") for text in inputs])


def page(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    return _render(
        "page.html", sections, title=title, subtitle=subtitle, version=version("rankloop")
    )


def fragment(sections: Sequence[Section]) -> str:
    """The sections alone, for a page that has a frame of its own."""
    return _render("sections.html", sections)


def _render(template: str, sections: Sequence[Section], **values: str) -> str:
    environment = Environment(
        loader=PackageLoader("rankloop.reports"), autoescape=True, undefined=StrictUndefined
    )
    environment.tests["plot"] = lambda part: isinstance(part, Plot)
    environment.tests["link"] = lambda part: isinstance(part, Link)
    environment.tests["command"] = lambda part: isinstance(part, Command)
    return environment.get_template(template).render(
        sections=[section for section in sections if section.parts], to_html=to_html, **values
    )
