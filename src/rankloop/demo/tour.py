"""The demo: rankloop's steps, one after another, on a generated table."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

import rankloop as rl
from rankloop.core.errors import InputError
from rankloop.core.files import PathLike, atomic_file, write_text
from rankloop.core.progress import track
from rankloop.core.results import Paragraph, Part, Result, Table
from rankloop.demo.generator import generate_judgments

_MARK = "GENERATED.txt"
_NOTICE = "The data here is generated: its scores say nothing about any real ranking."
_FILES = ("judgments.csv", "fresh.csv", "audit.html", "model", "ranked.csv", "evaluation.html")


@dataclass(frozen=True)
class Step:
    command: str
    """Repeats the step, from within the demo's folder."""
    outcome: str
    report: str | None = None


@dataclass(frozen=True, repr=False)
class Tour(Result):
    out: str
    generated: bool
    steps: tuple[Step, ...]

    def summary(self) -> list[Part]:
        parts: list[Part] = [Paragraph(_NOTICE, "warning")]
        for step in self.steps:
            parts += [Paragraph(f"\n$ {step.command}", "lead"), Paragraph(step.outcome)]
        pages = [[step.command.split()[1], step.report] for step in self.steps if step.report]
        return [*parts, Table("Reports to open", ["step", "page"], pages, text_columns=2)]


def run_tour(out: PathLike, *, rows: int, seed: int) -> Tour:
    folder = Path(out).expanduser()
    judgments, fresh, audit_page, model_folder, ranked, evaluation_page = (
        folder / name for name in _FILES
    )
    _require_own_folder(folder)
    with track("Generating a table of judgments"):
        generated = generate_judgments(rows, seed)
        write_text(folder / _MARK, _NOTICE + "\n")
        is_fresh = pl.col("query_id") % 5 == 0
        for path, wanted in ((judgments, ~is_fresh), (fresh, is_fresh)):
            with atomic_file(path) as draft:
                generated.table.filter(wanted).write_csv(draft)

    audit = rl.audit(judgments, seed=seed)
    rl.report(audit, audit_page)
    model = rl.train(judgments, out=model_folder, force=True, seed=seed)
    assert model.training
    ranking = rl.rank(model, fresh, ranked)
    evaluation = rl.evaluate(ranked)
    rl.report(evaluation, evaluation_page)
    steps = (
        Step("rankloop audit judgments.csv", _lead(audit), str(audit_page)),
        Step(
            "rankloop train judgments.csv --out model",
            _lead(model.training),
            str(model_folder / "report.html"),
        ),
        Step("rankloop rank model fresh.csv --out ranked.csv", _lead(ranking)),
        Step("rankloop evaluate ranked.csv", _lead(evaluation), str(evaluation_page)),
    )
    return Tour(str(folder), True, steps)


def _require_own_folder(folder: Path) -> None:
    taken = [name for name in _FILES if (folder / name).exists()]
    if taken and not (folder / _MARK).exists():
        raise InputError(
            f"{folder / taken[0]} is not the demo's own, and would be replaced. "
            "Choose another folder with --out."
        )


def _lead(result: Result) -> str:
    paragraphs = [part for part in result.summary() if isinstance(part, Paragraph)]
    return next((p for p in paragraphs if p.tone == "lead"), paragraphs[0]).text
