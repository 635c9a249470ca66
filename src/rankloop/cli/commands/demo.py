"""`rankloop demo`."""

from pathlib import Path

import click

from rankloop.cli import options, output


@click.command("demo")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="rankloop-demo",
    show_default=True,
    metavar="DIR",
    help="The folder for the data, the model and the reports.",
)
@click.option(
    "--rows",
    type=click.IntRange(1_000, 2_000_000),
    default=12_000,
    show_default=True,
    metavar="N",
    help="How many rows to generate.",
)
@options.as_json
@options.seed
def command(out: Path, rows: int, as_json: bool, seed: int) -> None:
    """Try rankloop on generated data, and get reports to open."""
    from rankloop.demo.tour import run_tour

    with output.progress_bars():
        tour = run_tour(out, rows=rows, seed=seed)
    output.show(tour, as_json=as_json)
