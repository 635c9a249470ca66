"""The limit on kinds of event, which all workers of a data folder share."""

from hashlib import sha256
from pathlib import Path

from rankloop.core.errors import InputError, quoted
from rankloop.online.events.store.segment import LIVE, exclusive

MOST_KINDS = 200


class Kinds:
    """The kinds of event seen. A sender that put ids there would make the log unreadable."""

    def __init__(self, folder: Path) -> None:
        self.known: set[str] = set()
        self._folder, self._marks = folder, folder / LIVE / "kinds"

    def admit(self, kinds: set[str]) -> None:
        with exclusive(self._folder, "kinds"):
            self._marks.mkdir(exist_ok=True)
            marks = {kind: self._marks / sha256(kind.encode()).hexdigest() for kind in kinds}
            new = [kind for kind, mark in marks.items() if not mark.exists()]
            if new and len(new) + len(list(self._marks.iterdir())) > MOST_KINDS:
                raise InputError(
                    f"With {quoted(new, 3)} there would be more than {MOST_KINDS} kinds of event. "
                    "A kind is a word such as 'click'; ids go in the other fields."
                )
            for kind in new:
                marks[kind].touch()
        self.known |= kinds
