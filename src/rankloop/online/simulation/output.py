"""Where a simulated log may go: never among real events, and never in their place."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rankloop.core.errors import InputError
from rankloop.core.files import PathLike, atomic_folder
from rankloop.core.scratch import scratch_folder

MARKER = "SIMULATED.txt"
_NOTICE = "`rankloop simulate` wrote these files. No real user is in them.\n"


def check_target(out: PathLike, *, force: bool) -> None:
    path = Path(out).expanduser()
    if path.resolve() == Path.cwd():
        raise InputError(f"{out} is the current folder. Give --out a new folder inside it.")
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    marker = path / MARKER
    if not marker.is_file() or marker.read_bytes() != _contents(path):
        raise InputError(
            f"{out} holds something other than a simulated log, and is never replaced. "
            "Give --out a new folder."
        )
    if not force:
        raise InputError(f"{out} holds a simulated log. Pass --force to replace it.")


@contextmanager
def log_folder(out: PathLike | None, *, force: bool) -> Iterator[Path]:
    """A place for the log, which ends up at `out`, or is deleted if there is none."""
    if out is None:
        with scratch_folder() as scratch:
            yield scratch / "log"
        return
    with atomic_folder(out) as draft:
        yield draft
        (draft / MARKER).write_bytes(_contents(draft))
        check_target(out, force=force)


def _contents(folder: Path) -> bytes:
    """The marker lists the log's files, so that anything added later is noticed."""
    files = {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}
    # A server that only showed the dashboard leaves its empty lock files.
    files = {name for name in files if not (name.startswith("live/") and name.endswith(".lock"))}
    return "\n".join([_NOTICE, *sorted(files - {MARKER}), ""]).encode(errors="replace")
