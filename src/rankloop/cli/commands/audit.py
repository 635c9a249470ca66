"""`rankloop audit`."""

from pathlib import Path
from typing import Any

import click

import rankloop as rl
from rankloop.cli import options, output
from rankloop.core.files import refuse_overwriting


@click.command("audit")
@click.argument("data", nargs=-1, required=True, type=options.LOCATION)
@click.option(
    "--test",
    type=options.LOCATION,
    metavar="FILE",
    help="A second table, to check for shared queries and drift.",
)
@click.option(
    "--clean",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="OUT",
    help="Write the table without its leaks, constants and exact copies of columns.",
)
@options.columns
@click.option("--use", multiple=True, metavar="COLUMN", help="Read an id or text as a feature.")
@options.engine
@options.report
@options.as_json
@options.seed
def command(
    data: tuple[Path, ...],
    test: Path | None,
    clean: Path | None,
    report: Path | None,
    as_json: bool,
    seed: int,
    **columns: Any,
) -> None:
    """Say what is wrong with a table of judgments.

    Finds leaks, constant, copied, collinear and sparse columns, gaps, conflicting rows and skewed
    labels, and says what to do about each. Several DATA files are read as one table.
    """
    refuse_overwriting(report, [*data, test])
    with output.progress_bars():
        audit = rl.audit(list(data), test=test, clean=clean, seed=seed, **columns)
    output.tell(audit.notes)
    output.show(audit, as_json=as_json, report=report)
