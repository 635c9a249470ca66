"""What commands print: results on stdout, progress and notes on stderr."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

import rankloop as rl
from rankloop.core.progress import Advance, listening, track
from rankloop.core.results import Result, printable, to_terminal


def show(result: Result, *, as_json: bool, report: Path | None = None) -> None:
    if report is not None:
        with progress_bars(), track("Drawing the report"):
            rl.report(result, report)
    if as_json:
        tell(getattr(result, "warnings", ()))
        click.echo(json.dumps(result.to_dict(), allow_nan=False))
    else:
        from rich.console import Console

        console = Console()
        if not console.is_terminal:
            console.width = 132
        for part in result.summary():
            console.print(to_terminal(part, console.width))
    if report is not None:
        tell([f"Report: {report}"])


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(printable(note), err=True)


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show bars on a terminal. Elsewhere, name each main step as it starts."""
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    bars.disable = not bars.console.is_terminal

    @contextmanager
    def bar(title: str, total: float | None) -> Iterator[Advance]:
        if bars.disable and not bars.tasks:
            tell([f"{title}..."])
        # A job of one step pulses, where it would stand at 0% until it ends.
        task = bars.add_task(printable(title), total=None if total == 1 else total)
        try:
            yield lambda steps: bars.advance(task, steps)
        finally:
            bars.remove_task(task)

    with bars, listening(bar):
        yield
