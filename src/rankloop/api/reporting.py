"""`rl.report`."""

from rankloop.core.files import PathLike, write_text
from rankloop.core.results import Result
from rankloop.reports import render


def report(result: Result, path: PathLike) -> None:
    """Write a result, or a model's training, as one self-contained HTML page with plots."""
    write_text(path, render(result))
