"""What the demo reports: in the terminal, and on one page that links the others."""

import os
from dataclasses import dataclass
from pathlib import Path

from rankloop.core.results import Paragraph, Part, Result
from rankloop.reports.page import Command, Link, Section, page

NOTICE = "The data here is generated: its scores say nothing about any real ranking."
_HOW = "The users are simulated too. Each command repeats its step, from within this folder."


@dataclass(frozen=True)
class Step:
    title: str
    command: str
    """Repeats the step, from within the demo's folder."""
    outcome: str
    report: str | None = None


@dataclass(frozen=True, repr=False)
class Tour(Result):
    out: str
    generated: bool
    steps: tuple[Step, ...]
    index: str
    """The page that links every report."""
    serve: str
    """The command that opens the dashboard on the demo's log."""

    def summary(self) -> list[Part]:
        parts: list[Part] = [Paragraph(NOTICE, "warning")]
        for step in self.steps:
            parts += [Paragraph(f"\n{step.title}", "lead"), Paragraph(f"$ {step.command}", "note")]
            parts.append(Paragraph(step.outcome))
        return parts


def index_page(tour: Tour) -> str:
    sections = [Section("About", [Paragraph(NOTICE, "warning"), Paragraph(_HOW)])]
    for number, step in enumerate(tour.steps, 1):
        parts: list[Part | Command | Link] = [Paragraph(step.outcome), Command(step.command)]
        if step.report:
            parts.append(
                Link("Open the report", Path(os.path.relpath(step.report, tour.out)).as_posix())
            )
        sections.append(Section(f"{number}. {step.title}", parts))
    dashboard: list[Part | Command] = [
        Paragraph("Run this, and open http://127.0.0.1:8000."),
        Command(tour.serve),
    ]
    sections.append(Section("The live dashboard", dashboard))
    return page(
        "rankloop demo",
        "From judgments to experiments, and from their clicks to the next ranker",
        sections,
    )
