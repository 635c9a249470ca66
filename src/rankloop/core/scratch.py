"""Temporary folders. They hold copies of users' data, so none may outlive its process."""

import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

_PREFIX, _LOCK = "rankloop-scratch-", "in-use"
# Its input ends when its parent does, however that happens.
_JANITOR = "import sys; sys.stdin.read(); import shutil; shutil.rmtree(sys.argv[1], True)"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder that goes when the block ends, or when the process is killed."""
    sweep()
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as name:
        command = [sys.executable, "-IS", "-c", _JANITOR, name]
        quiet = subprocess.DEVNULL
        draft = Path(name, "locking")
        with (
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
            ) as janitor,
            closing(_locked(draft)),
        ):
            draft.rename(draft.with_name(_LOCK))
            try:
                yield Path(name)
            finally:
                janitor.kill()


def sweep() -> None:
    """Remove the folders of processes that died with their janitors, as in a power cut."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(sqlite3.Error):
            _locked(lock, "rw").close()
            shutil.rmtree(lock.parent, ignore_errors=True)


def _locked(path: Path, mode: str = "rwc") -> sqlite3.Connection:
    address = f"{path.absolute().as_uri()}?mode={mode}"
    lock = sqlite3.connect(address, timeout=0, uri=True, check_same_thread=False)
    lock.execute("PRAGMA journal_mode = OFF")
    lock.execute("BEGIN EXCLUSIVE")
    return lock
