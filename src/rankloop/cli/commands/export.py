"""`rankloop export`."""

from pathlib import Path

import click

import rankloop as rl
from rankloop.cli import options, output


@click.command("export")
@click.argument("model", type=click.Path(path_type=Path))
@click.option(
    "--format",
    required=True,
    type=click.Choice(["opensearch", "solr", "onnx"], case_sensitive=False),
    help="Elasticsearch's plugin reads the opensearch format.",
)
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="For a search engine, this is the whole request body.",
)
@click.option("--name", metavar="NAME", help="The model's name there.  [default: that of FILE]")
@click.option("--store", metavar="NAME", help="Solr's feature store.  [default: _DEFAULT_]")
@options.as_json
@options.unused_seed
def command(
    model: Path, format: str, out: Path, name: str | None, store: str | None, as_json: bool
) -> None:
    """Write a model for a search engine or another runtime.

    The file is scored by the target's rules first, and written only if it gives MODEL's scores.
    """
    with output.progress_bars():
        export = rl.export(model, format, out, name=name, store=store)
    output.show(export, as_json=as_json)
