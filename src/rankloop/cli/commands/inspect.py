"""`rankloop inspect`."""

from pathlib import Path

import click

import rankloop as rl
from rankloop.cli import options, output


@click.command("inspect")
@click.argument("model", type=click.Path(path_type=Path))
@options.report
@options.as_json
@options.unused_seed
def command(model: Path, report: Path | None, as_json: bool) -> None:
    """Describe a model: its inputs, training and scores."""
    output.show(rl.load(model), as_json=as_json, report=report)
