"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _html_path(ctx: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    # A forgotten value would otherwise make the page take the place of the next file named.
    if path is not None and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{path} does not end in .html.")
    return path


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
report = click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_html_path,
    metavar="FILE.html",
    help="Write one self-contained page with plots.",
)
seed = click.option(
    "--seed",
    type=click.IntRange(0, 2**31 - 1),
    default=0,
    metavar="N",
    help="Makes a run repeatable.  [default: 0]",
)
data = click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default="rankloop-data",
    show_default=True,
    metavar="DIR",
    help="The server's folder of events and experiments.",
)

# These arrive as keyword arguments under the names that `rl.read` takes.
ids = together(
    click.option("--query", metavar="COLUMN", help="The column of query ids."),
    click.option("--doc", metavar="COLUMN", help="The column of document ids."),
)
columns = together(
    ids,
    click.option("--label", metavar="COLUMN", help="The column of labels."),
    click.option(
        "--label-kind",
        type=click.Choice(["grade", "position"]),
        help="A higher grade is better; a lower position is better.",
    ),
    click.option("--ignore", multiple=True, metavar="COLUMN", help="Drop a column. Repeatable."),
)
